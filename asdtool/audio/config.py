"""The tunable parameters of each audio stage."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class SourceSelectionConfig:
    """Parameters for selecting and mixing the streams and channels that contain speech.

    Attributes:
        speech_threshold: The voice activity probability above which a timestep is speech.
        confident_speech_threshold: The probability above which it is confident speech.
        gate_threshold: The probability above which a source's gate is open in the mix.
        min_speech_timesteps: The smallest amount of speech that counts: one short word.
        min_confident_fraction: The confident speech that a source needs, relative to the number
            of its loud timesteps. The detector classifies some music as speech.
        min_unique_fraction: The fraction of a source's speech that it must record better than
            the other sources, or else it is a duplicate.
        loud_percentile: The percentile of the RMS levels that represents loud speech.
        noise_percentile: The percentile of the RMS levels that represents the noise floor.
        level_tolerance: The amplitude ratio (8 dB) within which two levels are equivalent.
        delay_radius_timesteps: A window radius that covers the delay between two recordings of
            the same speech.
        max_dynamic_range: The ratio of loud to quiet levels (20 dB) above which a source is not
            considered any cleaner.
        min_downmix_range_ratio: The fraction (-3 dB) of a channel's dynamic range that the downmix
            of its stream must preserve in order to replace it.
        max_noise_ratio: The level, relative to the loudest speech, up to which the noise floor of
            a quiet source may be amplified.
        max_gain: The largest linear gain of a source.
        fade_radius_timesteps: The radius of a gate's fade in and fade out.
    """

    speech_threshold: float = 0.5
    confident_speech_threshold: float = 0.9
    gate_threshold: float = 0.2
    min_speech_timesteps: int = 6
    min_confident_fraction: float = 0.05
    min_unique_fraction: float = 0.03
    loud_percentile: int = 90
    noise_percentile: int = 10
    level_tolerance: float = 0.4
    delay_radius_timesteps: int = 8
    max_dynamic_range: float = 10.0
    min_downmix_range_ratio: float = 0.7
    max_noise_ratio: float = 0.1
    max_gain: float = 30.0
    fade_radius_timesteps: int = 2


@dataclass(frozen=True, kw_only=True)
class SourceConflictConfig:
    """Parameters for detecting sources that contain different speech at the same time.

    Attributes:
        min_relative_level: The level, relative to a source's loud speech, of its close-miked
            speaker. Speech that is more than 10 dB lower is crosstalk.
        dilation_radius_timesteps: The radius by which close-miked speech is dilated.
        min_active_fraction: The fraction of a second that speech must fill for the second to be
            active. A backchannel such as "mm-hm" fills less.
        max_compared_seconds: The number of seconds that are sampled for each pair of sources.
        min_conflict_seconds: The lower bound of the simultaneous speech that a conversation may
            contain without being a conflict.
        tolerated_speech_fraction: That tolerance as a fraction of the less active source's speech.
        tolerated_turn_fraction: The additional tolerance per second of single-source speech.
        different_speech_similarity: The spectral similarity up to which the speech differs.
        same_speech_similarity: The spectral similarity from which the speech is the same. Between
            the two, a distant microphone resembles a voice-over, and speaker embeddings decide.
        same_speaker_similarity: The cosine similarity of speaker embeddings from which two
            sources have the same speaker.
        max_excerpt_count: The number of excerpts that are proposed for resolving a conflict.
        excerpt_seconds: The duration of each excerpt.
        window_samples: The length of a spectrogram frame.
        hop_samples: The distance between spectrogram frames.
        speech_bins: The start and stop of the compared frequency bins, which extend to 4 kHz.
        envelope_radius_bins: The smoothing radius of the spectral envelope, which is subtracted.
        max_delay_frames: The largest delay between two sources, in spectrogram frames.
        spectrogram_cache_size: The number of cached one-second spectrograms, of 50 kB each.
    """

    min_relative_level: float = 0.3
    dilation_radius_timesteps: int = 4
    min_active_fraction: float = 0.7
    max_compared_seconds: int = 40
    min_conflict_seconds: float = 1.5
    tolerated_speech_fraction: float = 0.1
    tolerated_turn_fraction: float = 0.5
    different_speech_similarity: float = 0.15
    same_speech_similarity: float = 0.55
    same_speaker_similarity: float = 0.2
    max_excerpt_count: int = 3
    excerpt_seconds: int = 20
    window_samples: int = 512
    hop_samples: int = 160
    speech_bins: tuple[int, int] = (4, 128)
    envelope_radius_bins: int = 4
    max_delay_frames: int = 30
    spectrogram_cache_size: int = 1024


@dataclass(frozen=True, kw_only=True)
class VoiceActivityConfig:
    """Parameters for binarizing voice activity probabilities with hysteresis.

    The thresholds are below silero-vad's defaults of 0.5 and 0.35, because the lips must still
    confirm a detection, whereas a missed word cannot be recovered.

    Attributes:
        onset_threshold: The probability that a run of speech must exceed at least once.
        offset_threshold: The probability that it must exceed throughout.
        padding_timesteps: The padding on each side of a run.
        max_pause_timesteps: The longest pause between two runs that is filled.
    """

    onset_threshold: float = 0.4
    offset_threshold: float = 0.2
    padding_timesteps: int = 1
    max_pause_timesteps: int = 10


@dataclass(frozen=True, kw_only=True)
class SpeechSegmentationConfig:
    """Parameters for splitting speaker activity into segments.

    Attributes:
        max_hop_timesteps: The largest distance between two windows of the segmentation model.
        activity_threshold: The probability above which a speaker, or any speaker, is active.
        max_pause_timesteps: The longest pause that is filled.
        min_segment_timesteps: The shortest segment into which continuous speech is split.
        max_segment_timesteps: The longest segment. Longer segments give better embeddings, but
            hide more speaker changes.
        boundary_search_timesteps: How far the boundary between two such segments then moves to the
            quietest timestep, where an undetected speaker change is most likely.
    """

    max_hop_timesteps: int = 150
    activity_threshold: float = 0.5
    max_pause_timesteps: int = 8
    min_segment_timesteps: int = 5
    max_segment_timesteps: int = 38
    boundary_search_timesteps: int = 6


@dataclass(frozen=True, kw_only=True)
class SpeakerEmbeddingConfig:
    """Parameters for embedding speech segments.

    Attributes:
        min_timesteps: The length that a segment needs in order to be embedded.
        length_multiple_timesteps: Inputs are resized to a multiple of this length, because the
            backend compiles code for each distinct length.
    """

    min_timesteps: int = 8
    length_multiple_timesteps: int = 6


@dataclass(frozen=True, kw_only=True)
class AudioConfig:
    """The configs of all audio stages."""

    source_selection: SourceSelectionConfig = SourceSelectionConfig()
    source_conflicts: SourceConflictConfig = SourceConflictConfig()
    voice_activity: VoiceActivityConfig = VoiceActivityConfig()
    segmentation: SpeechSegmentationConfig = SpeechSegmentationConfig()
    speaker_embedding: SpeakerEmbeddingConfig = SpeakerEmbeddingConfig()


DEFAULT_AUDIO_CONFIG = AudioConfig()
