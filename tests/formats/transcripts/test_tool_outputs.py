"""One dialogue in the output format of each transcription tool, and its conversions."""

import json
import re

import av
import pytest
from praatio import textgrid
from pympi import Eaf
from support.result_samples import make_conversation, make_face, make_result

from asdtool import correct, label_transcript, undo
from asdtool.formats.registry import FORMATS
from asdtool.formats.tiers import has_word_tiers
from asdtool.formats.timelines import read_timeline
from asdtool.formats.transcripts.reader import read_transcript
from asdtool.timeline.attribution import Segment

UTTERANCES = [("Ada", "Is it raining?"), ("Bo", "Not yet, no."), ("Ada", "Then we walk.")]
UTTERANCE_TIMES = [(1.07, 3), (4, 6), (11, 13)]
WORDS = [
    [("Is", 1.07, 1.5), ("it", 1.5, 2), ("raining?", 2, 2.9)],
    [("Not", 4, 4.5), ("yet,", 4.5, 5.2), ("no.", 5.2, 6)],
    [("Then", 11, 11.5), ("we", 11.5, 12.1), ("walk.", 12.1, 13)],
]
ALL_WORDS = [word for line in WORDS for word in line]
RESULT = make_conversation("Ada", "Bo")


def map_utterances(make_entry):
    """Return `make_entry(start, end, text, words)` for each utterance."""
    utterances = zip(UTTERANCE_TIMES, UTTERANCES, WORDS, strict=True)
    return [make_entry(*times, text, words) for times, (_, text), words in utterances]


def format_utterances(template, header=""):
    """Format `template` with each utterance's start, end, text, start_ms and end_ms, in order."""
    return header + "".join(
        map_utterances(
            lambda start, end, text, _: template.format(start, end, text, start * 1000, end * 1000)
        )
    )


def make_cpp_entry(start, end, text):
    return {"offsets": {"from": round(start * 1000), "to": round(end * 1000)}, "text": text}


def make_cpp_tokens(words):
    """Split `words` into subword tokens after a special token, as whisper.cpp does."""
    entries = [make_cpp_entry(0, 0, "[_BEG_]")]
    for word, start, end in words:
        entries.append(make_cpp_entry(start, start + 0.1, f" {word[:2]}"))
        if word[2:]:
            entries.append(make_cpp_entry(start + 0.1, end, word[2:]))
    return entries


def make_youtube_event(start, _end, _text, words):
    entries = [
        {"utf8": " " * (onset > start) + word, "tOffsetMs": (onset - start) * 1000}
        for word, onset, _ in words
    ]
    return {"tStartMs": start * 1000, "dDurationMs": 9000, "segs": entries}


ROLL_UP_VTT = """WEBVTT
Kind: captions

00:00:01.070 --> 00:00:03.990 align:start position:0%
{space}
Is<00:00:01.500><c> it</c><00:00:02.000><c> raining?</c>

00:00:03.990 --> 00:00:04.000 align:start position:0%
Is it raining?
{space}

00:00:04.000 --> 00:00:10.990 align:start position:0%
Is it raining?
Not<00:00:04.500><c> yet,</c><00:00:05.200><c> no.</c>

00:00:10.990 --> 00:00:11.000 align:start position:0%
Not yet, no.
{space}

00:00:11.000 --> 00:00:13.000 align:start position:0%
Not yet, no.
Then<00:00:11.500><c> we</c><00:00:12.100><c> walk.</c>
"""
TIMING = "00:00:{0:06.3f} --> 00:00:{1:06.3f}"
TOOL_OUTPUTS = {
    "whisper": {
        "segments": map_utterances(
            lambda start, end, text, words: {
                "start": start,
                "end": end,
                "text": f" {text}",
                "tokens": [50364, 13],
                "words": [
                    {"word": f" {word}", "start": start, "end": end} for word, start, end in words
                ],
            }
        )
    },
    "whisper-api": {
        "segments": map_utterances(
            lambda start, end, text, _: {"start": start, "end": end, "text": text}
        ),
        "words": [
            {"word": word.strip("?,."), "start": start, "end": end}
            for word, start, end in ALL_WORDS
        ],
    },
    "whisper-api-words": {
        "words": [{"word": word, "start": start, "end": end} for word, start, end in ALL_WORDS]
    },
    "whisper-tsv": format_utterances("{3:.0f}\t{4:.0f}\t{2}\n", "start\tend\ttext\n"),
    "whisper-console": format_utterances("[00:{0:06.3f} --> 00:{1:06.3f}]  {2}\n"),
    "whisper-highlights": "".join(
        f"1\n{TIMING.format(start, end)}\n{text.replace(word, f'<u>{word}</u>')}\n\n"
        for (_, text), words in zip(UTTERANCES, WORDS, strict=True)
        for word, start, end in words
    ),
    "faster-whisper-console": format_utterances("[{0:.2f}s -> {1:.2f}s]  {2}\n"),
    "whisperx-vtt": format_utterances(TIMING + "\n[SPEAKER_00]: {2}\n\n", "WEBVTT\n\n"),
    "whisperx-audacity": format_utterances("{0:.3f}\t{1:.3f}\t[[SPEAKER_00]]{2}\n"),
    "cpp": {
        "transcription": map_utterances(
            lambda start, end, text, _: make_cpp_entry(start, end, f" {text}")
        )
    },
    "cpp-full": {
        "transcription": map_utterances(
            lambda start, end, text, words: (
                make_cpp_entry(start, end, f" {text}") | {"tokens": make_cpp_tokens(words)}
            )
        )
    },
    "cpp-tokens": {"transcription": make_cpp_tokens(ALL_WORDS)[1:]},
    "cpp-csv": format_utterances('{3:.0f},{4:.0f},0," {2}"\n', "start,end,speaker,text\n"),
    "cpp-srt": format_utterances("{3:.0f}\n" + TIMING + "\n(speaker 0) {2}\n\n"),
    "cpp-lrc": format_utterances("[00:{0:05.2f}] {2}\n", "[by:whisper.cpp]\n"),
    "transformers": {
        "chunks": map_utterances(
            lambda start, end, text, _: {
                "timestamp": [start, end if end < 13 else None],
                "text": text,
            }
        )
    },
    "transformers-words": {
        "chunks": [
            {"text": f" {word}", "timestamp": [start, end]} for word, start, end in ALL_WORDS
        ]
    },
    "teams": format_utterances(
        "7f3a-c1/{3:.0f}-0\n" + TIMING + "\n<v Room 1>{2}</v>\n\n", "WEBVTT\n\n"
    ),
    "teams-unpadded": "WEBVTT\n\n0:0:1.70 --> 0:0:3.0\n<v Room>Is it raining?</v>\n\n"
    "0:0:4.0 --> 0:0:6.0\n<v Room>Not yet, no.</v>\n\n0:0:11.0 --> 0:0:13.0\nThen we walk.\n",
    "zoom": format_utterances("{3:.0f}\n" + TIMING + "\n{2}\n\n", "WEBVTT\n\n").replace(
        "\n", "\r\n"
    ),
    "youtube-vtt": ROLL_UP_VTT.format(space=" "),
    "youtube-vtt-trimmed": ROLL_UP_VTT.format(space=""),
    "youtube-srt": re.sub("<.*?>", "", ROLL_UP_VTT.format(space=""))
    .replace("\n\n00", "\n\n7\n00")
    .partition("\n\n")[2],
    "youtube-sbv": format_utterances("0:00:{0:06.3f},0:00:{1:06.3f}\n{2}\n\n"),
    "youtube-json3": {
        "events": [
            {"tStartMs": 0, "dDurationMs": 20000, "id": 1},
            *map_utterances(make_youtube_event),
            {"tStartMs": 13000, "aAppend": 1, "segs": [{"utf8": "\n"}]},
        ]
    },
    "youtube-api": map_utterances(
        lambda start, _, text, __: {"text": text, "start": start, "duration": 9}
    ),
    "youtube-page": format_utterances("0:{0:05.2f}\n{2}\n"),
    "pandas": format_utterances(
        '"{2}", x, {4:.1f}, {3:.1f},\n', "Title\n\ntext, note, end, start,\n"
    )
    + ",,,,",
    "cpp-colors": format_utterances("[" + TIMING + "]\xa0 \x1b[38;5;71m{2}\x1b[0m\n"),
    "spreadsheet": format_utterances("{0:.2f};{1:.2f};{2}\n", "Start;End;Text\n").replace(
        ".0", ",0"
    ),
}


def label_content(content, directory, result=RESULT):
    path = directory / "transcript"
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return label_transcript(result, path)


def read_with_ffmpeg(path):
    """Return each cue's start and text, as FFmpeg reads them."""
    with av.open(str(path)) as container:
        packets = [packet for packet in container.demux() if packet.size]
        return [(packet.pts / 1000, bytes(packet).decode()) for packet in packets]


@pytest.mark.parametrize("tool", TOOL_OUTPUTS)
def test_every_tool_format_converts_to_same_outputs(tool, tmp_path):
    transcript = label_content(TOOL_OUTPUTS[tool], tmp_path)
    assert transcript.warnings == []
    transcript.write(tmp_path / "output.txt")
    assert (tmp_path / "output.txt").read_text() == "\n".join(
        f"{person}: {text}\n" for person, text in UTTERANCES
    )
    for format_name, template in (("srt", "[{}]: {}"), ("vtt", "<v {}>{}</v>")):
        transcript.write(tmp_path / f"output.{format_name}")
        cues = read_with_ffmpeg(tmp_path / f"output.{format_name}")
        if format_name != transcript.format or len(cues) == len(UTTERANCES):
            assert cues == [
                (start, template.format(*utterance))
                for (start, _), utterance in zip(UTTERANCE_TIMES, UTTERANCES, strict=True)
            ]


@pytest.mark.parametrize(
    "tool", [tool for tool in TOOL_OUTPUTS if not isinstance(TOOL_OUTPUTS[tool], str)]
)
def test_json_output_adds_only_speaker_keys(tool, tmp_path):
    label_content(TOOL_OUTPUTS[tool], tmp_path).write(tmp_path / "out.json")
    speakers = []

    def pop_speaker(entry):
        speakers.append(entry.pop("speaker", None))
        return entry

    assert (
        json.loads((tmp_path / "out.json").read_text(), object_hook=pop_speaker)
        == TOOL_OUTPUTS[tool]
    )
    assert set(speakers) - {None} == {"Ada", "Bo"}


def test_repeated_roll_up_line_keeps_its_speaker(tmp_path):
    label_content(TOOL_OUTPUTS["youtube-vtt"], tmp_path).write(tmp_path / "out.vtt")
    assert read_with_ffmpeg(tmp_path / "out.vtt")[2][1].startswith(
        "<v Ada>Is it raining?</v>\n<v Bo>Not<"
    )


def test_repeated_utterances_are_not_merged(tmp_path):
    transcript = label_content(format_utterances(TIMING + "\nNo.\n\n"), tmp_path)
    assert [(segment.person, segment.text) for segment in transcript.segments] == [
        (person, "No.") for person, _ in UTTERANCES
    ]


LABELED_FORMATS = {
    "teams": ("WEBVTT\n\n", TIMING + "\n<v.loud {2}>Hello.</v>\n\n"),
    "zoom": ("WEBVTT\n\n", TIMING + "\n{2}: Hello.\n\n"),
    "srt": ("", "1\n" + TIMING + "\n[{2}]: Hello.\n\n"),
    "csv": ("start,end,speaker,text\n", "{0},{1},{2},Hello.\n"),
}


def label_cues(cues, directory, result, format_name="teams"):
    """Label a transcript that has a cue for each `(start, end, speaker name)`."""
    if format_name == "json":
        words = [{"word": "Hel", "start": 1, "end": 1.5}, {"word": "lo.", "start": 1.5, "end": 2}]
        entries = [
            {"start": start, "end": end, "speaker": name, "text": "Hello.", "words": words}
            for start, end, name in cues
        ]
        return label_content(entries, directory, result)
    header, template = LABELED_FORMATS[format_name]
    return label_content(header + "".join(template.format(*cue) for cue in cues), directory, result)


def list_speakers(transcript):
    return [segment.person for segment in transcript.segments]


@pytest.mark.parametrize("format_name", [*LABELED_FORMATS, "json"])
def test_transcript_names_only_people_whom_user_has_not_named(format_name, tmp_path):
    cues = [(1, 3, "Zoë L"), (4, 6, "Cy"), (8, 9, "Cy"), (11, 13, "Zoë L"), (15, 17, "Di")]
    result = correct(make_conversation(), rename={"person_2": "P02"})
    transcript = label_cues(cues, tmp_path, result, format_name)
    assert list_speakers(transcript) == ["Zoë L", "P02", "P02", "Zoë L", "Di"]
    assert {segment.text for segment in transcript.segments} == {"Hello."}
    transcript.write(output_path := tmp_path / "output")
    output = output_path.read_text("utf-8")
    assert ("Cy" in output, "Di" in output, "person_" in output) == (False, True, False)

    named = transcript.name_people(result)
    assert named.speakers == ["Zoë L", "P02", "offscreen"]
    assert transcript.name_people(named) is named
    assert undo(named).speakers == result.speakers
    FORMATS["textgrid"].write(named, tmp_path / "talk.TextGrid", transcript.segments)
    assert '"Di - words"' in (tmp_path / "talk.TextGrid").read_text("utf-8")

    transcript.assign_speakers(result, keep_labels=False).write(output_path)
    assert not re.search("Zoë|Cy|Di", output_path.read_text("utf-8"))


@pytest.mark.parametrize(
    ("names", "expected_speakers", "expected_people"),
    [
        (["Room"] * 3, ["person_1", "person_2", "person_1"], ["person_1", "person_2"]),
        (["Ada", "Bo", "Cy"], ["Ada", "Bo", "Cy"], ["person_1", "Bo"]),
        (["SPEAKER_00", "B", "Speaker 1"], ["person_1", "person_2", "person_1"], None),
    ],
    ids=["one label for two people", "two labels for one person", "diarizer's labels"],
)
def test_ambiguous_labels_name_nobody(names, expected_speakers, expected_people, tmp_path):
    result = make_conversation()
    cues = zip([1, 3.5, 11], [3, 6, 13], names, strict=True)
    transcript = label_cues(cues, tmp_path, result)
    assert list_speakers(transcript) == expected_speakers
    assert transcript.name_people(result).people == (expected_people or result.people)
    assert len(transcript.warnings) == ("Room" in names)


@pytest.mark.parametrize(
    ("corrections", "expected_speaker"),
    [
        ({"rename": {"Ada": "person_7"}}, "person_7"),
        ({"merge": {"Ada": "person_2"}}, "person_2"),
        ({"drop_people": ["Ada"]}, "offscreen"),
        ({"rename": {"Ada": "P01"}, "assign": [(0, 4, None)]}, None),
    ],
)
def test_label_does_not_restore_name_that_user_replaced(corrections, expected_speaker, tmp_path):
    result = correct(make_conversation("Ada"), **corrections)
    assert list_speakers(label_cues([(1, 2, "Ada")], tmp_path, result)) == [expected_speaker]


@pytest.mark.parametrize(
    ("rows", "video_seconds", "expected_ends"),
    [
        ("0,60,Hi\n60,125,Bye", 130, [60, 125]),
        ("0,600,Hi\n600,1250,Bye", 1300, [600, 1250]),
        ("0,600,Hi\n600,1250,Bye", 20, [0.6, 1.25]),
        ("0,9000,Hi\n9000,60000,Bye", 3600, [9, 60]),
        ("0,60,Welcome to the show\n60,125,Thank you all for coming", 20, [60, 125]),
    ],
)
def test_whole_numbers_in_table_take_unit_that_fits_video(
    rows, video_seconds, expected_ends, tmp_path
):
    result = make_result(seconds=video_seconds)
    transcript = label_content(f"start,end,text\n{rows}\n", tmp_path, result)
    assert [segment.end for segment in transcript.segments] == expected_ends


@pytest.mark.parametrize(
    ("content", "expected_texts"),
    [
        ('start,end,text\n1,3,"A,\n\n""b""\nc\n"\n4,6,d\n', ['A, "b" c', "d"]),
        ('text;start;end\n"A\nb";1;3\n"c\nd";4;6\n', ["A b", "c d"]),
        ('start\tend\ttext\n1000\t3000\t"A\n4000\t6000\tb"\n', ['"A', 'b"']),  # Whisper's
    ],
)
def test_quoted_field_with_line_breaks_is_one_cue(content, expected_texts, tmp_path):
    assert label_content(content, tmp_path).segments == [
        Segment(1, 3, expected_texts[0], "Ada"),
        Segment(4, 6, expected_texts[1], "Bo"),
    ]


def test_segments_after_clock_restart_get_no_speaker(tmp_path):
    chunks = [*TOOL_OUTPUTS["transformers"]["chunks"], {"timestamp": [0, 3], "text": "Later."}]
    transcript = label_content({"chunks": chunks}, tmp_path)
    assert [segment.person for segment in transcript.segments] == ["Ada", "Bo", "Ada", None]
    assert "segment 4: the times restart" in transcript.warnings[0]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([*WORDS[0], *WORDS[1]], "Ada: Is it raining?\n\nBo: Not yet, no.\n"),
        ([("Not", 2.8, 3), *WORDS[1][1:]], "Bo: Not yet, no.\n"),  # an imprecise word time
        ([("Oh.", 2.8, 3), *WORDS[1]], "Ada: Oh.\n\nBo: Not yet, no.\n"),
        ([("好", 1, 2), ("吗？", 2, 3), ("好", 4, 5), ("的", 5, 6)], "Ada: 好吗？\n\nBo: 好的\n"),
    ],
)
def test_segment_is_split_at_speaker_change(words, expected, tmp_path):
    segment = {
        "start": words[0][1],
        "end": 6,
        "text": (" " if expected.isascii() else "").join(word for word, *_ in words),
        "words": [{"word": word, "start": start, "end": end} for word, start, end in words],
    }
    label_content([segment], tmp_path).write(tmp_path / "output.txt")
    assert (tmp_path / "output.txt").read_text(encoding="utf-8") == expected


def test_converted_subtitles_escape_markup_in_text(tmp_path):
    transcript = label_content(
        [{"start": 1, "end": 2, "text": "1 < 2 <b>&\n\n--> {\\an8}"}], tmp_path
    )
    for format_name, expected in (
        ("srt", "[Ada]: 1 < 2 ＜b＞& --＞ ｛＼an8｝"),
        ("vtt", "<v Ada>1 &lt; 2 &lt;b&gt;&amp; --&gt; {\\an8}</v>"),
    ):
        transcript.write(tmp_path / f"out.{format_name}")
        assert read_with_ffmpeg(tmp_path / f"out.{format_name}") == [(1, expected)]


def round_trip_tiers(format_name, transcript, directory):
    """Write `transcript` with the turns, and return the tiers as praatio or pympi reads them."""
    path = directory / f"talk{FORMATS[format_name].suffix}"
    FORMATS[format_name].write(RESULT, path)
    assert not has_word_tiers(path)
    FORMATS[format_name].write(RESULT, path, transcript.segments)
    assert has_word_tiers(path)
    assert read_timeline(path, RESULT.source.path, RESULT) == RESULT.turns
    if format_name == "textgrid":
        grid = textgrid.openTextgrid(str(path), includeEmptyIntervals=False)
        return {tier.name: list(map(tuple, tier.entries)) for tier in grid.tiers}
    eaf = Eaf(str(path))
    return {
        tier: [
            (start / 1000, end / 1000, text)
            for start, end, text in eaf.get_annotation_data_for_tier(tier)
        ]
        for tier in eaf.get_tier_names()
    }


@pytest.mark.parametrize("format_name", ["textgrid", "eaf"])
@pytest.mark.parametrize("tool", ["whisper", "whisper-api", "cpp-full", "transformers-words"])
def test_timed_words_are_written_to_word_tiers(format_name, tool, tmp_path):
    tiers = round_trip_tiers(format_name, label_content(TOOL_OUTPUTS[tool], tmp_path), tmp_path)
    assert list(tiers)[:4] == ["Ada", "Ada - words", "Bo", "Bo - words"]
    assert tiers["Bo - words"] == [(start, end, word) for word, start, end in WORDS[1]]


@pytest.mark.parametrize("format_name", ["textgrid", "eaf"])
def test_word_tiers_keep_words_with_missing_or_invalid_times(format_name, tmp_path):
    words = [{"word": "in", "start": 1, "end": 1.5}, {"word": "2027"}, {"word": "x", "start": 1.5}]
    segments = [
        {"start": 1, "end": 3, "text": 'So in 2027 x "and" <so>\x01on', "words": words},
        {"start": 1.6, "end": 1.6, "text": "instant"},
        {"start": 5, "end": 4, "text": "backwards"},
        {"start": 30, "end": 31, "text": "beyond"},
    ]
    tiers = round_trip_tiers(format_name, label_content(segments, tmp_path), tmp_path)
    assert [text for *_, text in tiers["Ada - words"]] == [
        "So in",
        '2027 x "and" <so> on',
        "instant",
    ]
    assert [text for *_, text in tiers["words"]] == ["backwards", "beyond"]


@pytest.mark.parametrize(
    ("name", "start", "people", "warning_count"),
    [
        ("teams.vtt", 5.07, ["Bo", "Bo"], 0),
        ("whisper-cpp.json", 1, ["Ada", "Bo"], 0),
        ("transformers.json", 1, ["Ada", "Bo"], 0),
        ("backwards-cue.srt", 1, ["Ada", None, "Bo"], 1),
        ("brackets.srt", 1, ["Ada"], 0),
        ("utf-16.srt", 1, ["Ada", "Bo"], 0),
    ],
)
def test_sample_transcripts_get_expected_speakers(
    name, start, people, warning_count, shared_directory
):
    result = make_result(make_face("Ada", 0, 20, (1, 5)), make_face("Bo", 0, 20, (5, 11)))
    transcript = label_transcript(result, shared_directory / "samples/transcripts" / name)
    assert transcript.segments[0].start == start
    assert [segment.person for segment in transcript.segments] == people
    assert len(transcript.warnings) == warning_count


@pytest.mark.parametrize("has_utterances", [False, True])
def test_json_in_milliseconds_gets_speakers_and_keeps_its_times(tmp_path, has_utterances):
    def make_entry(text, start, end):
        return {
            "text": text,
            "start": round(start * 1000),
            "end": round(end * 1000),
            "speaker": "A",
        }

    utterances = map_utterances(
        lambda start, end, text, words: (
            make_entry(text, start, end) | {"words": [make_entry(*word) for word in words]}
        )
    )
    words = [make_entry(*word) for word in ALL_WORDS]
    document = {"words": words, "utterances": utterances if has_utterances else None}
    (path := tmp_path / "assemblyai.json").write_text(json.dumps(document))
    transcript = label_transcript(RESULT, path)
    assert [(segment.person, segment.text) for segment in transcript.segments] == UTTERANCES
    transcript.write(output_path := tmp_path / "output.json")
    assert '"A"' not in output_path.read_text()
    assert json.loads(output_path.read_text())["words"][3] == words[3] | {"speaker": "Bo"}


def test_json_in_whole_seconds_is_not_read_as_milliseconds(tmp_path):
    (path := tmp_path / "short.json").write_text('[{"start": 1, "end": 14, "text": "A"}]')
    assert label_transcript(RESULT, path).segments == [Segment(1, 14, "A", "Ada")]


def test_full_names_are_labels_even_if_none_is_repeated(tmp_path):
    (path := tmp_path / "zoom.txt").write_text("0:01 Ann Lee: Hello\n0:05 Cy Young: Bye\n")
    segments = label_transcript(RESULT, path).segments
    assert [(line.person, line.text) for line in segments] == [("Ada", "Hello"), ("Bo", "Bye")]


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("Carol: Hi", "Hi"),
        ("carol: Hi", "Hi"),
        ("[Carol]: Hi", "Hi"),
        ("Dr. Carol van Dyke (she/her): Hi", "Hi"),
        ("Carol's iPhone : Hi", "Hi"),
        ("Is it? Carol: No. Daisy: Yes.", "Is it? No. Yes."),
        ("- Carol: Hi - Daisy: Bye", "Hi - Bye"),
        ("- Yes. - Carol J. Day: No.", "- Yes. No."),
        (">> CAROL: Hi", "Hi"),
        ("王芳：你好。李明：再见", "你好。再见"),
        ("He said: at 10:30", "He said: at 10:30"),
    ],
)
def test_anonymous_transcript_has_no_name_prefix(tmp_path, text, expected_text):
    words = [{"word": word, "start": 1.5, "end": 2.5} for word in re.split("[ 。]", text)]
    entries = [{"start": 1.5, "end": 2.5, "text": text, "words": words}]
    entries.append({"start": 4.5, "end": 5.5, "text": "No label here."})
    (path := tmp_path / "words.json").write_text(json.dumps(entries))
    first, second = read_transcript(path).assign_speakers(RESULT, keep_labels=False).segments
    assert (first.text, second.text) == (expected_text, "No label here.")
    assert "".join(word.text for word in first.words) == expected_text
