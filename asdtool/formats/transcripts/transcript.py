"""The format-independent transcript: timed segments, to which speakers can be assigned."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from asdtool.config import PathLike
from asdtool.corrections.operations import apply_request
from asdtool.corrections.schema import CorrectionRequest
from asdtool.errors import SettingsError
from asdtool.formats.registry import TRANSCRIPT_FORMATS, TRANSCRIPT_SUFFIXES
from asdtool.formats.transcripts.captions import format_plain_text, format_srt, format_webvtt
from asdtool.formats.transcripts.speaker_labels import LabelMatcher, remove_speaker_labels
from asdtool.result import Result
from asdtool.timebase import FRAME_TIME_DECIMALS
from asdtool.timeline.attribution import Segment, SpeakerAttributor, Word, estimate_clock_shift
from asdtool.utils.files import prepare_output_directory, to_path
from asdtool.utils.text import write_text

logger = logging.getLogger(__name__)

_FORMATTERS = {"srt": format_srt, "vtt": format_webvtt, "txt": format_plain_text}
# Up to this fraction of cues may be non-speech, such as "[Music]", without a warning.
_MAX_UNASSIGNED_FRACTION = 0.2
_MAX_DURATION_RATIO = 2  # of a transcript to its video, from which the end may have been cut


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """A transcript. The JSON, SRT and WebVTT subclasses also keep the rest of their file's content.

    Attributes:
        path: The original file, which no output may overwrite.
        segments: The timed text, in file order.
        warnings: Messages about cues that get no speaker.
        format: The default format of `write`.
        shift_seconds: What was added to the file's times to put `segments` on the video's clock.
        in_seconds: The other reading of a file whose whole numbers were read as milliseconds. It is
            used instead if it fits the video.
    """

    path: Path
    segments: list[Segment]
    warnings: list[str]
    format: str = "srt"
    shift_seconds: float = 0.0
    in_seconds: Self | None = field(default=None, repr=False)

    @property
    def suffix(self) -> str:
        """What follows `talk.asd` in the name of the output in the default format."""
        return TRANSCRIPT_SUFFIXES[self.format]

    def list_suffixes(self, formats: Collection[str]) -> list[str]:
        """Return `suffix`, then the suffixes of the transcript formats named in `formats`."""
        requested = (suffix for name, suffix in TRANSCRIPT_FORMATS.items() if name in formats)
        return list(dict.fromkeys([self.suffix, *requested]))

    def name_people(self, result: Result) -> Result:
        """Rename the people whom the user has not named, after the transcript's speaker names.

        Returns:
            `result` with the renames recorded as corrections, or the same object if there are none.
        """
        if not any(segment.label for segment in self.segments):
            return result
        segments, _ = self._select_time_unit(result)._attribute_segments(result)
        names = LabelMatcher(segments, result).find_new_names()
        if names:
            pairs = ", ".join(f"{person} is {name}" for person, name in names.items())
            logger.info("According to %s, %s.", self.path.name, pairs)
        return apply_request(result, CorrectionRequest(rename=names))

    def assign_speakers(self, result: Result, *, keep_labels: bool = True) -> Self:
        """Return a copy on the clock of `result`, with a speaker for each segment and word.

        Args:
            result: The result whose turns to use.
            keep_labels: Whether to use the transcript's own speaker names, as in `name_people` and
                for speakers that `result` lacks. Otherwise no output contains them.
        """
        if self.in_seconds:
            return self._select_time_unit(result).assign_speakers(result, keep_labels=keep_labels)
        if keep_labels:
            result = self.name_people(result)
        segments, shift = self._attribute_segments(result)
        logger.debug("%s: times are shifted by %g s to the video's clock.", self.path, shift)
        spoken = [segment for segment in segments if segment.timed and segment.text]

        warnings = list(self.warnings)
        if not any(segment.text for segment in segments):
            warnings.append(f"{self.path}: the transcript has no words.")
        unassigned_count = sum(segment.person is None for segment in spoken)
        if unassigned_count > _MAX_UNASSIGNED_FRACTION * len(spoken):
            start = min(segment.start for segment in spoken)
            end = max(segment.end for segment in spoken)
            source = result.source
            warnings.append(
                f"{self.path}: {unassigned_count} of {len(spoken)} lines lie near no turn and get "
                f"no speaker. They run from {start:.1f} to {end:.1f} s, and {source.path.name} was "
                f"analysed from {source.start:.1f} to {source.end:.1f} s."
            )
        if keep_labels:
            matcher = LabelMatcher(segments, result)
            segments = list(map(matcher.apply_label, segments))
            warnings += [
                f"{self.path}: {label} speaks as {' and '.join(people)}, so none gets that name. "
                "If they are one person, use --merge."
                for label, people in matcher.shared_labels.items()
            ]
        else:
            segments = remove_speaker_labels(segments)
        labeled = replace(self, segments=segments, warnings=warnings, shift_seconds=shift)
        return labeled._assign_entry_speakers(_create_attributor(result))

    def write(self, path: PathLike, format: str | None = None) -> None:
        """Write the transcript with its speakers, on the original file's clock.

        Args:
            path: The output file. Its directory is created if necessary.
            format: "srt", "vtt", "txt" or `self.format`. None selects one of the first three by the
                suffix of `path`, and `self.format` for any other suffix.

        Raises:
            SettingsError: The transcript cannot be written in `format`.
            OutputError: The file cannot be written.
        """
        path = to_path(path)
        extension = path.suffix[1:].lower()
        format = format or (extension if extension in _FORMATTERS else self.format)
        if format not in (choices := dict.fromkeys([*_FORMATTERS, self.format])):
            raise SettingsError(
                f"{self.path} can be written as {', '.join(choices)}, not {format}."
            )
        with prepare_output_directory(path.parent):
            write_text(path, self._format_text(format))

    def _attribute_segments(self, result: Result) -> tuple[list[Segment], float]:
        """Return the segments with speakers on the video's clock, and the shift to that clock."""
        segments = _shift_segments(self.segments, -self.shift_seconds)
        spoken = [segment for segment in segments if segment.timed and segment.text]
        shift, attributor = estimate_clock_shift(result, spoken), _create_attributor(result)
        return list(map(attributor.label_segment, _shift_segments(segments, shift))), shift

    def _select_time_unit(self, result: Result) -> Self:
        """Return `in_seconds` if it fits the video of `result`, and otherwise this reading."""
        if self.in_seconds:
            end = max(segment.end for segment in self.in_seconds.segments)
            if end <= _MAX_DURATION_RATIO * result.source.end:
                return self.in_seconds
        return replace(self, in_seconds=None)

    def _assign_entry_speakers(self, attributor: SpeakerAttributor) -> Self:
        """Hook for a format that also stores speakers outside `segments`."""
        return self

    def _format_text(self, format: str) -> Iterable[str]:
        return _FORMATTERS[format](_shift_segments(self.segments, -self.shift_seconds))


def _create_attributor(result: Result) -> SpeakerAttributor:
    return SpeakerAttributor(result.turns, result.sync.offset_seconds)


def _shift_segments(segments: list[Segment], seconds: float) -> list[Segment]:
    if not seconds:
        return segments
    return [
        replace(
            segment,
            start=round(segment.start + seconds, FRAME_TIME_DECIMALS),
            end=round(segment.end + seconds, FRAME_TIME_DECIMALS),
            words=tuple(
                Word(word.start + seconds, word.end + seconds, word.text, word.person)
                for word in segment.words
            ),
        )
        for segment in segments
    ]
