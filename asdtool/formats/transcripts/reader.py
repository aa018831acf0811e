"""Format detection for transcripts."""

import re
from pathlib import Path

from asdtool.errors import InputError
from asdtool.formats.transcripts.asr_json import parse_json_transcript
from asdtool.formats.transcripts.subtitles import is_subtitle_text, parse_subtitles
from asdtool.formats.transcripts.timed_lines import parse_timed_lines
from asdtool.formats.transcripts.transcript import Transcript
from asdtool.utils.text import TRANSCRIPT_FILE, read_text

_JSON_SIGNATURE = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')


def read_transcript(path: Path) -> Transcript:
    """Read the transcript at `path`, detecting its format from the content and not the name.

    Raises:
        InputError: The file is unreadable or empty, or is not a transcript with times.
    """
    if path.suffix.lower() in (".docx", ".pdf"):
        raise InputError(f"{path}: a document has no exact times. Download the .vtt instead.")
    text = read_text(path, TRANSCRIPT_FILE)
    if not text or text.isspace():
        raise InputError(f"{path}: the file is empty.")
    if _JSON_SIGNATURE.match(text):
        return parse_json_transcript(text, path)
    if is_subtitle_text(text):
        return parse_subtitles(text, path)
    return parse_timed_lines(text, path)
