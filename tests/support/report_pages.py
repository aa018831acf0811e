"""Writing a report, and inspecting its page in a browser."""

from asdtool.rendering.report.writer import create_report_writers


def write_report(result, directory, transcript=()):
    """Write `talk.asd.html` and any proxy video to `directory`, and return the page's path."""
    directory.mkdir(exist_ok=True)
    page_path = directory / "talk.asd.html"
    for suffix, write_file in create_report_writers(result, page_path, transcript).items():
        write_file(directory / f"talk.asd{suffix}")
    return page_path


def wait_for_seek(page):
    """Wait until the video has a frame and is not seeking, and return its time in seconds."""
    page.wait_until("video.readyState >= 2 && !video.seeking")
    return page.evaluate("video.currentTime")


def get_lane_selector(lane_number):
    """Return the CSS selector of the strip in a speaker's lane, counted from 1."""
    return f"#speakers .lane:nth-child({lane_number}) .strip"
