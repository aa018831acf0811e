"""Assigning speakers to SRT, WebVTT and JSON transcripts, including malformed ones."""

import json
import random
import re
from dataclasses import replace

import av
import pytest
from support.result_samples import make_conversation

from asdtool import label_transcript
from asdtool.errors import InputError
from asdtool.formats.registry import FORMATS
from asdtool.formats.transcripts.reader import read_transcript
from asdtool.result import SyncOffsets
from asdtool.timeline.attribution import Segment

SRT = """1
00:00:01,000 --> 00:00:03,200
{\\an8}<i>Hello</i> there,
1 < 2

2
00:00:04,000 --> 00:00:06,000
[SPEAKER_01]: 42

3
00:00:08,000 --> 00:00:09,000
(music)
"""
VTT = """WEBVTT - a title

NOTE kept as it is

intro
00:01.000 --> 00:03.200 align:start
<v Someone>Hello</v> <00:02.000>there,
1 &lt; 2

00:04.000 --> 00:06.000
42

00:08.000 --> 00:09.000
(music)
"""
SEGMENTS = [
    Segment(1, 3.2, "Hello there, 1 < 2", "Ada"),
    Segment(4, 6, "42", "Bo"),
    Segment(8, 9, "(music)", None),
]


def make_srt(*texts):
    """Return an SRT whose cues fall in turns of the first, second and first person."""
    times = ["01,000 --> 00:00:03", "04,000 --> 00:00:06", "11,000 --> 00:00:13"]
    return "".join(
        f"{index + 1}\n00:00:{times[index]},000\n{text}\n\n" for index, text in enumerate(texts)
    )


def label_and_write(text, tmp_path, name="talk.txt", first_speaker="Ada"):
    """Label `text` with the sample conversation. Return the transcript and its written file."""
    (tmp_path / name).write_bytes(text.encode())
    transcript = label_transcript(make_conversation(first_speaker, "Bo"), tmp_path / name)
    assert transcript.suffix not in [output_format.suffix for output_format in FORMATS.values()]
    path = tmp_path / f"talk.asd{transcript.suffix}"
    transcript.write(path)
    return transcript, path


def test_srt_output_adds_labels_and_preserves_other_content(tmp_path):
    _, path = label_and_write(SRT, tmp_path)
    assert path.name == "talk.asd.srt"
    assert path.read_text() == SRT.replace("<i>", "[Ada]: <i>").replace("SPEAKER_01", "Bo")


def test_vtt_output_adds_voice_tags_and_preserves_other_content(tmp_path):
    _, path = label_and_write(VTT, tmp_path)
    expected = VTT.replace("<v Someone>Hello</v>", "<v Ada>Hello").replace("; 2", "; 2</v>")
    assert path.read_text() == expected.replace("42", "<v Bo>42</v>")


@pytest.mark.parametrize(
    "text",
    [
        SRT,
        VTT,
        "\ufeff" + SRT.replace("\n", "\r\n"),
        "\ufeff\n" + VTT.replace("\n", "\r\n"),
        SRT.replace("\n\n", "\n"),
        SRT.replace("\n", "\n\n"),
        SRT.replace("\n", " \n"),
        VTT.replace("\n", " \n"),
        SRT.replace(",000", ".000").replace(" --> ", "-->").replace("00:00:", "0:00:"),
        SRT.replace("\n\n2\n", "\n\n").replace("\n\n3\n", "\n\n").replace("[SPEAKER_01]: ", ""),
    ],
)
def test_subtitle_variants_give_same_segments(text, tmp_path):
    transcript, path = label_and_write(text, tmp_path)
    assert transcript.segments == SEGMENTS
    assert [segment.text for segment in read_transcript(path).segments] == [
        segment.text for segment in SEGMENTS
    ]


@pytest.mark.parametrize("text", [SRT, VTT])
def test_subtitle_output_escapes_markup_in_speaker_name(text, tmp_path):
    _, path = label_and_write(text, tmp_path, first_speaker="<b>x</b> --> y")
    with av.open(str(path)) as container:
        stream = container.streams.subtitles[0]
        packets = [packet for packet in container.demux(stream) if packet.size]
        assert [packet.pts for packet in packets] == [1000, 4000, 8000]
        assert b"<b>" not in bytes(packets[0])


def test_whisperx_output_adds_speakers_to_segments_and_words(tmp_path):
    words = [
        {"word": "so", "start": 2.0, "end": 2.5, "score": float("nan")},
        {"word": "both", "start": 3.2, "end": 3.6},
        {"word": "2027"},
        {"word": "late", "start": 6.1, "end": 6.1},
    ]
    document = {
        "language": "en",
        "segments": [
            {"start": 2, "end": 6.1, "text": " so both 2027 late", "words": words},
            {"start": 6.2, "end": 6.4, "text": "near"},
            {"start": 8, "end": 9, "text": "nobody", "speaker": "SPEAKER_00"},
            {"start": 15, "end": 16, "text": "unseen"},
        ],
        "word_segments": words,
    }
    _, path = label_and_write(json.dumps(document), tmp_path, "talk.json")
    output = json.loads(path.read_text())
    assert [segment.get("speaker") for segment in output["segments"]] == [
        "Bo",
        "Bo",
        None,
        "offscreen",
    ]
    for word_entries in (output["segments"][0]["words"], output["word_segments"]):
        assert [word["speaker"] for word in word_entries] == ["Ada", "Bo", "Bo", "Bo"]
    assert (output["language"], output["segments"][0]["text"]) == ("en", " so both 2027 late")


def test_whisperx_sample_file_changes_only_in_speaker_keys(shared_directory, tmp_path):
    text = (shared_directory / "samples/whisperx-fastapi-aligned_transcript.json").read_text()
    _, path = label_and_write(text, tmp_path, "talk.json")
    output = json.loads(path.read_text())
    assert output["word_segments"][0]["speaker"] == "Ada"

    def remove_speaker(entry):
        return {key: value for key, value in entry.items() if key != "speaker"}

    assert json.loads(path.read_text(), object_hook=remove_speaker) == json.loads(text)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.srt", "", "empty"),
        ("a.srt", "Just words.", "not a transcript with times"),
        ("a.txt", "[Ada] 10:02:03\nZoom's saved captions have the time of day.", "not a transc"),
        ("a.docx", "PK", "Download the .vtt"),
        ("a.json", '{"text": "hello"}', "no list called segments"),
        ("a.json", '[{"start": 0, "end": 1, "speaker": "S"}]', "entries have no text"),
        ("a.json", '[{"text": "a"}, {"text": "b"}]', "no entry has a start"),
        ("a.json", '{"segments":\n[', "line 2: invalid JSON"),
    ],
)
def test_read_transcript_reports_file_and_cause_of_error(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_transcript(tmp_path / name)


@pytest.mark.parametrize(
    "timing",
    [
        "00:00:04,000 --> 00:00:03,000",
        "00:00:04,000 --> 00:00:6x",
        "00:00:0x --> 00:00:06,000",
        "-00:00:04,000 --> 00:00:06,000",
        "00:00:04,000 -->",
        "--> 00:00:06,000",
        "soon --> later",
        "00:00:04,000",
        "00:00:64,000 --> 00:00:66,000",
    ],
)
def test_cue_with_invalid_timing_is_kept_without_speaker(timing, tmp_path):
    text = make_srt("Hi.", "Good.", "Bye.").replace("00:00:04,000 --> 00:00:06,000", timing)
    transcript, path = label_and_write(text, tmp_path)
    assert path.read_text() == text.replace("Hi", "[Ada]: Hi").replace("Bye", "[Ada]: Bye")
    (warning,) = transcript.warnings
    assert "talk.txt, line 6: this cue is kept without a speaker" in warning
    transcript.write(tmp_path / "output.txt")
    assert (tmp_path / "output.txt").read_text() == "Ada: Hi.\n\n(unknown): Good.\n\nAda: Bye.\n"


@pytest.mark.parametrize(
    "invalid_times",
    [{"start": 5, "end": 4}, {}, {"start": None, "end": 6}, {"start": 4, "end": "x"}],
)
def test_json_segment_with_invalid_times_is_kept_without_speaker(invalid_times, tmp_path):
    segments = [
        {"start": 1, "end": "3", "text": "Hi."},
        {"text": "Good.", "speaker": "S", **invalid_times},
    ]
    transcript, path = label_and_write(json.dumps(segments), tmp_path)
    assert [segment.get("speaker") for segment in json.loads(path.read_text())] == ["Ada", None]
    assert "segment 2: this cue is kept" in transcript.warnings[0]


@pytest.mark.parametrize(
    "timing",
    ["00:00:04,000 -> 00:00:06,000", "00:00:04:000 --> 00:00:06:000", "00:00:04, --> 00:00:06,"],
)
def test_unambiguous_malformed_timing_is_normalized(timing, tmp_path):
    text = make_srt("Hi.", "Good.")
    _, path = label_and_write(text.replace("00:00:04,000 --> 00:00:06,000", timing), tmp_path)
    assert path.read_text() == make_srt("[Ada]: Hi.", "[Bo]: Good.")


@pytest.mark.parametrize(
    "cue_text",
    [
        "[laughs] I read rule [4]: never again.",
        "[laughs]: no",
        "[4]: never again",
        "Ada Lovelace: as Zoom has it",
        "I <3 you, a <b and c> d",
        "10:30 is when --> we go",
        "we counted\n42",
    ],
)
@pytest.mark.parametrize("is_only_cue", [True, False])
def test_cue_text_is_not_parsed_as_speaker_label(cue_text, is_only_cue, tmp_path):
    transcript, path = label_and_write(
        make_srt(cue_text, *([] if is_only_cue else ["Good."])), tmp_path
    )
    assert transcript.segments[0].text == cue_text.replace("\n", " ")
    assert f"[Ada]: {cue_text}\n" in path.read_text()


@pytest.mark.parametrize("name", ["Cy Young", "cy", "SPEAKER_00", "张伟", "Cy [guest]"])
@pytest.mark.parametrize("format_name", ["srt", "vtt"])
def test_relabeling_strips_existing_speaker_labels(name, format_name, tmp_path):
    labeled, _ = label_and_write(
        make_srt("Hi.", "[laughs] Good.", "Bye."), tmp_path, first_speaker=name
    )
    labeled.write(tmp_path / f"first.{format_name}")
    relabeled, _ = label_and_write((tmp_path / f"first.{format_name}").read_text(), tmp_path)
    assert [segment.text for segment in relabeled.segments] == ["Hi.", "[laughs] Good.", "Bye."]


def test_text_outside_cue_payload_is_kept(tmp_path):
    text = "Before.\n\n" + make_srt("Hi.", "Good.").replace(",000\nGood", ",000 Good")
    transcript, path = label_and_write(text, tmp_path)
    assert [(segment.person, segment.text) for segment in transcript.segments] == [
        (None, "Before."),
        ("Ada", "Hi."),
        ("Bo", "Good."),
    ]
    assert path.read_text() == "Before.\n\n" + make_srt("[Ada]: Hi.", "[Bo]: Good.")


def test_transcript_of_different_recording_gets_warning(tmp_path):
    transcript, _ = label_and_write(make_srt("Hi.", "Good.").replace("00:00:", "00:05:"), tmp_path)
    assert "2 of 2 lines lie near no turn" in transcript.warnings[0]


@pytest.mark.parametrize("shift", [0, -60, 2.5], ids=["video", "recorder", "first audio sample"])
def test_transcript_times_may_use_any_clock(shift, tmp_path):
    expected = [Segment(4, 6, "Hi.", "Bo"), Segment(11, 13, "Good.", "Ada")]
    rows = [f"{line.start - shift},{line.end - shift},{line.text}\n" for line in expected]
    (tmp_path / "talk.csv").write_text("".join(["start,end,text\n", *rows]))
    sync = SyncOffsets(recorder_shift_seconds=-60, audio_start_seconds=(2.5,))
    result = replace(make_conversation("Ada", "Bo"), sync=sync)
    transcript = label_transcript(result, tmp_path / "talk.csv")
    assert transcript.segments == expected
    transcript.write(tmp_path / "talk.vtt")
    assert read_transcript(tmp_path / "talk.vtt").segments[0].start == 4 - shift


@pytest.mark.parametrize("seed", range(20))
def test_randomly_malformed_subtitles_lose_no_words(seed, tmp_path):
    rng = random.Random(seed)
    lines = ["WEBVTT", ""] if seed % 2 else []
    for cue_number in range(1, 20):
        start, end = (f"00:00:{rng.randrange(20):02}.{rng.randrange(1000):03}" for _ in "ab")
        timing = f"{start} --> {rng.choice([end, end, start, '00:00:x'])}"
        blank_lines = [[""] * rng.choice([0, 0, 0, 1]) for _ in range(2)]
        prefix = rng.choice(["", "[", "<i>", "[4]: ", "- ", "{", "(", "[SPEAKER_01]: "])
        lines += [str(cue_number)] * rng.randrange(2) + [
            timing,
            *blank_lines[0],
            f"{prefix}w{cue_number}a",
        ]
        lines += [*blank_lines[1], f"w{cue_number}b"] + [rng.choice(["", " "])] * rng.randint(1, 2)
    transcript, _ = label_and_write("\n".join(lines), tmp_path)
    for format_name in ("srt", "vtt", "txt"):
        transcript.write(tmp_path / f"out.{format_name}")
        words = re.findall(r"w\d+[ab]", (tmp_path / f"out.{format_name}").read_text())
        assert len(words) == 38
        assert sorted(words) == sorted(re.findall(r"w\d+[ab]", "\n".join(lines)))
