"""The tunable parameters of each vision stage.

Image differences are in 8-bit intensity levels of the frame's thumbnail. Similarities are cosines.
"""

import math
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ContrastConfig:
    """The gain for the intensity differences of dim or hazy footage.

    Attributes:
        normal_range: The range of a thumbnail's intensities below which they are amplified.
        max_gain: The largest amplification.
    """

    normal_range: float = 230
    max_gain: float = 4


@dataclass(frozen=True, kw_only=True)
class ShotDetectionConfig:
    """The parameters of shot boundary detection.

    Attributes:
        max_frame_gap_seconds: A longer gap between two frames starts a new shot.
        max_flash_frames: The longest flash that is not a cut. It is also the detector's latency.
        window_radius_frames: The number of neighbouring differences on each side of a cut.
        min_cut_difference: The lowest mean difference at a cut. It is low because downscaling to a
            thumbnail averages out noise.
        min_cut_ratio: The lowest ratio of a cut's difference to the mean of its neighbours'.
        min_value_difference: The alternative to `min_cut_difference` for the value channel alone.
            It exceeds the difference that a caption causes.
        min_value_ratio: The alternative to `min_cut_ratio` for that channel. It exceeds the ratio
            that a dropped frame or a single flickering one causes.
        contrast: The gain for that channel.
        min_gain_ratio: The ratio of a difference to the previous one below which no gain applies.
            This saves its computation on most frames.
        min_content_fraction: The smallest area that uniform borders are assumed to leave.
        max_noise_difference: Frames with a mean difference up to this are always in one shot.
        min_same_shot_correlation: Frames that differ by at most `min_cut_difference` are in one
            shot if their correlation exceeds this.
        max_flash_residual: The fraction of a flash's difference that may remain after it.
    """

    max_frame_gap_seconds: float = 2.0
    max_flash_frames: int = 8
    window_radius_frames: int = 2
    min_cut_difference: float = 12.0
    min_cut_ratio: float = 3.0
    min_value_difference: float = 18.0
    min_value_ratio: float = 4.5
    contrast: ContrastConfig = ContrastConfig()
    min_gain_ratio: float = 1.5
    min_content_fraction: float = 0.3
    max_noise_difference: float = 1.5
    min_same_shot_correlation: float = 0.88
    max_flash_residual: float = 0.35


@dataclass(frozen=True, kw_only=True)
class ResamplingConfig:
    """The parameters of resampling source frames to timesteps.

    Attributes:
        max_hold_seconds: How long a frame is repeated. Later timesteps in a gap are skipped.
        max_lead_seconds: How long before its presentation time a frame may be used.
        max_static_difference: The largest pixel difference that compression alone causes.
    """

    max_hold_seconds: float = ShotDetectionConfig.max_frame_gap_seconds
    max_lead_seconds: float = 0.05
    max_static_difference: int = 12


@dataclass(frozen=True, kw_only=True)
class PrefetchConfig:
    """The sizes of the queues between the decoding, tracking and consuming threads.

    Attributes:
        batch_timesteps: The number of timesteps that pass between two threads at once.
        max_pixels: The pixel budget of the decoded queue. It lets decoding continue during a face
            search, and limits the number of large frames.
        min_batches: The smallest size of the decoded queue.
        max_batches: The largest size of the decoded queue.
        tracked_queue_fraction: The size of the tracked queue, relative to the decoded queue.
    """

    batch_timesteps: int = 2
    max_pixels: int = 15_000_000
    min_batches: int = 1
    max_batches: int = 16
    tracked_queue_fraction: float = 1 / 4


@dataclass(frozen=True, kw_only=True)
class BrightnessConfig:
    """The gain for dark detector inputs, on which both detectors lose confidence.

    Attributes:
        target_level: The mean green level up to which a darker image is amplified.
        max_gain: The largest amplification.
    """

    target_level: float = 64
    max_gain: float = 4


@dataclass(frozen=True, kw_only=True)
class YuNetConfig:
    """The parameters of the YuNet face detector.

    Attributes:
        min_face_pixels: See `FaceDetector`.
        track_init_threshold: See `FaceDetector`.
        track_keep_threshold: See `FaceDetector`.
        clear_face_threshold: See `FaceDetector`.
        min_confidence: The confidence above which an output cell is a candidate.
        max_face_pixels: The largest face that the model detects in its input. A larger input is
            searched again at a lower resolution.
        pyramid_downscale: The factor by which that resolution is lower.
        nms_iou: The IoU threshold of non-maximum suppression.
        cached_session_count: The number of input sizes for which a compiled model is kept.
        refine_size: The width and height of the model's input in `refine_boxes`.
        refine_window_scale: The side of that input's source window, in face sizes.
        min_refine_iou: The IoU with the requested box above which a candidate is considered.
        min_averaging_iou: The IoU with the best candidate above which candidates are averaged.
        brightness: The gain for dark inputs.
    """

    min_face_pixels: int = 14
    track_init_threshold: float = 0.7
    track_keep_threshold: float = 0.6
    clear_face_threshold: float = 0.83
    min_confidence: float = 0.4
    max_face_pixels: int = 300
    pyramid_downscale: int = 3
    nms_iou: float = 0.3
    cached_session_count: int = 4
    refine_size: tuple[int, int] = (64, 64)
    refine_window_scale: float = 1.9
    min_refine_iou: float = 0.2
    min_averaging_iou: float = 0.6
    brightness: BrightnessConfig = BrightnessConfig()


@dataclass(frozen=True, kw_only=True)
class MtcnnConfig:
    """The parameters of the MTCNN face detector.

    Attributes:
        min_face_pixels: See `FaceDetector`. P-Net detects faces a fifth smaller than its cell.
        track_init_threshold: See `FaceDetector`.
        track_keep_threshold: See `FaceDetector`.
        clear_face_threshold: See `FaceDetector`.
        pnet_threshold: The confidence above which P-Net proposes a box.
        rnet_threshold: The confidence above which R-Net keeps a box.
        onet_threshold: The confidence above which O-Net keeps a box.
        pnet_nms_iou: The IoU threshold of non-maximum suppression after P-Net.
        rnet_nms_iou: The IoU threshold of non-maximum suppression after R-Net.
        max_proposals_per_level: Without this limit, foliage and text take seconds per frame.
        batch_sizes: Descending, ending in 1. There are few because each one is compiled.
        pyramid_scale: The size of each pyramid level relative to the previous one.
        max_atlas_height: The height of a pyramid atlas, relative to its first level. The default
            lets the next two levels share a column.
        brightness: The gain for dark inputs.
    """

    min_face_pixels: int = 10
    track_init_threshold: float = 0.92
    track_keep_threshold: float = 0.9
    clear_face_threshold: float = 0.96
    pnet_threshold: float = 0.8
    rnet_threshold: float = 0.5
    onet_threshold: float = 0.3
    pnet_nms_iou: float = 0.35
    rnet_nms_iou: float = 0.4
    max_proposals_per_level: int = 400
    batch_sizes: tuple[int, ...] = (16, 8, 4, 3, 2, 1)
    pyramid_scale: float = 0.65
    max_atlas_height: float = 1.1
    brightness: BrightnessConfig = BrightnessConfig()


@dataclass(frozen=True, kw_only=True)
class FaceSearchConfig:
    """The schedule and resolution of the search for untracked faces.

    A frame's size is the square root of its area in pixels.

    Attributes:
        min_face_fraction: The smallest face that a full search finds, relative to the frame size.
        min_face_pixels: A lower bound on that face at each of `reference_frame_sizes`. Lip motion
            is not measurable below about this size, and small frames are cheap to search finely.
        reference_frame_sizes: The frame sizes between which `min_face_pixels` is interpolated.
        coarse_downscale: The ratio of a full search's resolution to a coarse search's.
        coarse_interval_timesteps: The time between coarse searches. The tracker follows a new face
            backward for as long, so its track does not start late.
        recovery_interval_timesteps: The time between coarse searches while a tracked face is lost.
        full_interval_timesteps: The time between full searches.
        second_full_interval_timesteps: The time before a shot's second full search, which finds
            faces that the first one missed. It does not apply to a static shot.
        min_motion_difference: The difference above which a thumbnail pixel has changed.
        min_moving_fraction: The fraction of changed pixels below which a shot is static.
        tracked_box_scale: The scale of the region around a tracked face that is not searched.
        motion_box_scale: The scale of the search window around the changed pixels.
    """

    min_face_fraction: float = 30 / math.sqrt(1920 * 1080)
    min_face_pixels: tuple[int, int] = (18, 24)
    reference_frame_sizes: tuple[int, int] = (480, 960)
    coarse_downscale: int = 3
    coarse_interval_timesteps: int = 20
    recovery_interval_timesteps: int = 10
    full_interval_timesteps: int = 150
    second_full_interval_timesteps: int = 75
    min_motion_difference: int = 16
    min_moving_fraction: float = 0.5
    tracked_box_scale: float = 1.2
    motion_box_scale: float = 1.5


@dataclass(frozen=True, kw_only=True)
class TrackingConfig:
    """The parameters of face tracking. Speeds are in face heights per timestep.

    Attributes:
        max_faces: The number of simultaneous tracks. In a larger crowd, the largest faces are kept.
        max_lost_timesteps: How long a track survives without a detection.
        max_extrapolation_timesteps: How long an occluded face is assumed to keep moving.
        update_interval_timesteps: The default time between detector runs.
        static_update_interval_timesteps: That time while every face is static.
        fast_update_interval_timesteps: That time while any face is fast.
        max_static_speed: The speed below which a face is static.
        min_fast_speed: The speed above which a face is fast.
        nms_iou: The IoU threshold of non-maximum suppression among the refined boxes.
        max_new_face_iou: The largest IoU of a newly found face with a refined box.
        max_unassigned_iou: The IoU above which a face in a past frame belongs to another track.
        max_match_distance: The distance of a matching detection from the prediction, in face sizes.
        match_distance_per_timestep: The growth of that distance since the last detection.
        max_match_scale: The size ratio between a matching detection and the prediction.
    """

    max_faces: int = 64
    max_lost_timesteps: int = 20
    max_extrapolation_timesteps: int = 12
    update_interval_timesteps: int = 5
    static_update_interval_timesteps: int = 10
    fast_update_interval_timesteps: int = 2
    max_static_speed: float = 0.008
    min_fast_speed: float = 0.04
    nms_iou: float = 0.5
    max_new_face_iou: float = 0.25
    max_unassigned_iou: float = 0.4
    max_match_distance: float = 0.6
    match_distance_per_timestep: float = 0.05
    max_match_scale: float = 1.8

    @property
    def latency_timesteps(self) -> int:
        """The output delay, which is long enough to know whether a lost face was reacquired."""
        return self.max_lost_timesteps + 2


@dataclass(frozen=True, kw_only=True)
class RollConfig:
    """The measurement of a face's roll, and the fraction of it that greyscale crops undo.

    Attributes:
        upright_interval_timesteps: The shortest time between two measurements of an upright face.
        rolled_interval_timesteps: That time for a rolled face. It is within the tracker's latency.
        roll_degrees: The absolute rolls between which the fraction rises from 0 to 1. The models
            were trained with rotations of up to the first.
        yaw_degrees: The absolute yaws between which it falls to 0. In profile, the apparent roll is
            the head's pitch, and the landmarks are unreliable.
    """

    upright_interval_timesteps: int = 75
    rolled_interval_timesteps: int = 15
    roll_degrees: tuple[float, float] = (15, 25)
    yaw_degrees: tuple[float, float] = (35, 60)


@dataclass(frozen=True, kw_only=True)
class OrientationConfig:
    """The probes for sideways and inverted faces, which run only while no face is verified.

    Attributes:
        min_interval_seconds: The initial time between probes. It doubles after each failure.
        max_interval_seconds: The longest time between probes, and the time after an upright face.
        min_face_fraction: The smallest face that a probe finds, relative to the longer side.
        upright_prior_count: The verified faces that another orientation needs to become the usual.
        max_probe_roll_degrees: The largest remaining roll of a face that selects an orientation.
        max_keep_roll_degrees: The same for a tracked face that confirms the current orientation.
    """

    min_interval_seconds: float = 1.0
    max_interval_seconds: float = 8.0
    min_face_fraction: float = 0.073
    upright_prior_count: int = 2
    max_probe_roll_degrees: float = 30
    max_keep_roll_degrees: float = 60


@dataclass(frozen=True, kw_only=True)
class GivenBoxesConfig:
    """The parameters for user-supplied tracks.

    Attributes:
        max_gap_seconds: A longer gap between boxes splits a track, because one id may cover a face
            that leaves and returns. A gap of up to twice the track's median interval never does.
    """

    max_gap_seconds: float = 0.5


@dataclass(frozen=True, kw_only=True)
class FaceEmbeddingConfig:
    """The parameters of one face embedder. `FaceEmbedder` describes the fields."""

    same_person_similarity: float
    different_person_similarity: float
    crops_per_segment: int


@dataclass(frozen=True, kw_only=True)
class TrackSegmentConfig:
    """The parameters of segmenting a track, embedding its segments and finding identity switches.

    Attributes:
        min_patch_differences: The mean difference of the patch around the head above which a new
            segment starts, at each of `segment_ages_timesteps`. Talking and nodding cause about 10.
        segment_ages_timesteps: The ages of a segment between which that threshold falls. This
            detects subtle transitions, and limits the rate of embeddings.
        contrast: The gain for the patch's difference.
        patch_pixels: The side of that patch.
        patch_scale: The side of the region that the patch covers, in face sizes.
        transition_timesteps: The initial timesteps of a segment, which may show both people.
        min_segment_timesteps: The shortest segment, except for a track's last.
        sample_interval_timesteps: The initial time between the candidate crops of a segment.
        full_quality_pixels: The face height from which a crop's quality no longer grows.
        quality_weight_offset: The constant added to a quality to weight its embedding.
        min_switch_quality: The quality that both sides of an identity switch need. Below it, crops
            of one person can differ as much as crops of two.
        clear_qualities: The qualities between which the similarity threshold of a switch rises by
            `clear_similarity_factor`, because one person's large frontal crops are very similar.
        clear_similarity_factor: See `clear_qualities`.
        max_transition_timesteps: An identity that lasts no longer, between two others, is their
            mixture in a dissolve or a wipe.
    """

    min_patch_differences: tuple[float, float] = (24, 14)
    segment_ages_timesteps: tuple[int, int] = (40, 60)
    contrast: ContrastConfig = ContrastConfig()
    patch_pixels: int = 8
    patch_scale: float = 1.4
    transition_timesteps: int = 4
    min_segment_timesteps: int = 12
    sample_interval_timesteps: int = 8
    full_quality_pixels: int = 80
    quality_weight_offset: float = 0.1
    min_switch_quality: float = 0.45
    clear_qualities: tuple[float, float] = (0.88, 0.98)
    clear_similarity_factor: float = 1.45
    max_transition_timesteps: int = 20


@dataclass(frozen=True, kw_only=True)
class TrackFilterConfig:
    """The parameters of removing false and duplicate tracks.

    Attributes:
        confidence_percentile: The percentile of a track's confidences that must reach the
            detector's `track_keep_threshold`.
        max_frontal_yaw_degrees: The median absolute yaw from which pose explains a low confidence.
        min_large_face_pixels: The median face size below which size explains a low confidence.
        max_nested_fraction: A track is a duplicate if more than this fraction of its boxes are
            nested with those of a longer track.
        max_reacquisition_overlap_timesteps: How long a lost track can outlast the start of the
            track that reacquires its face.
    """

    confidence_percentile: float = 75
    max_frontal_yaw_degrees: float = 35
    min_large_face_pixels: float = 40
    max_nested_fraction: float = 0.6
    max_reacquisition_overlap_timesteps: int = 12


@dataclass(frozen=True, kw_only=True)
class StillFaceConfig:
    """The parameters of recognizing posters and photos.

    Attributes:
        interval_timesteps: The time between comparisons, which is about that of a blink.
        crop_scale: The side of the compared crop, in face sizes.
        crop_pixels: Its side after scaling.
        margin_pixels: Its border, which is not compared and allows for the jitter of the box.
        blur_pixels: The standard deviation of the blur that suppresses noise.
        region_pixels: The side of the region over which differences are averaged: about an eye.
        max_change: The largest `compute_nonrigid_change` that noise and compression cause.
        min_track_timesteps: A listener may neither move nor blink for less time than this.
        min_face_pixels: The motion of a smaller live face may be lost in compression.
    """

    interval_timesteps: int = 5
    crop_scale: float = 1.3
    crop_pixels: int = 48
    margin_pixels: int = 6
    blur_pixels: float = 1.0
    region_pixels: int = 4
    max_change: float = 0.2
    min_track_timesteps: int = 125
    min_face_pixels: float = 40


@dataclass(frozen=True, kw_only=True)
class MouthVisibilityConfig:
    """The piecewise-linear model of how measurable lip motion is.

    Attributes:
        face_pixels: The face sizes between which visibility rises from 0 to 1.
        yaw_degrees: The absolute yaws between which it falls from 1 to `profile_visibility`.
        profile_visibility: The visibility of a large face in profile.
    """

    face_pixels: tuple[float, float] = (20, 55)
    yaw_degrees: tuple[float, float] = (45, 80)
    profile_visibility: float = 0.4


@dataclass(frozen=True, kw_only=True)
class FaceClusteringConfig:
    """The parameters of clustering tracks into people.

    Attributes:
        centroid_margin: The extra similarity needed to merge two clusters by their centroids,
            which are more similar than single tracks even for different people.
    """

    centroid_margin: float = 0.05


@dataclass(frozen=True, kw_only=True)
class EnrolmentConfig:
    """The parameters of finding the face in an enrolment photo.

    Attributes:
        search_pixels: The longer side of the photo at the detector's input.
        max_background_face_fraction: Other faces up to this fraction of the largest face's area
            are ignored.
    """

    search_pixels: int = 480
    max_background_face_fraction: float = 0.5


@dataclass(frozen=True, kw_only=True)
class VisionConfig:
    """The configuration of every vision stage."""

    shot_detection: ShotDetectionConfig = ShotDetectionConfig()
    resampling: ResamplingConfig = ResamplingConfig()
    prefetch: PrefetchConfig = PrefetchConfig()
    yunet: YuNetConfig = YuNetConfig()
    mtcnn: MtcnnConfig = MtcnnConfig()
    face_search: FaceSearchConfig = FaceSearchConfig()
    tracking: TrackingConfig = TrackingConfig()
    roll: RollConfig = RollConfig()
    orientation: OrientationConfig = OrientationConfig()
    given_boxes: GivenBoxesConfig = GivenBoxesConfig()
    reid_embedding: FaceEmbeddingConfig = FaceEmbeddingConfig(
        same_person_similarity=0.45, different_person_similarity=0.22, crops_per_segment=1
    )
    # The threshold is high because a split person is easier to correct than a wrong merge.
    # Several crops are averaged because appearance varies with pose, and they are cheap to embed.
    appearance_embedding: FaceEmbeddingConfig = FaceEmbeddingConfig(
        same_person_similarity=0.8, different_person_similarity=0.5, crops_per_segment=6
    )
    track_segments: TrackSegmentConfig = TrackSegmentConfig()
    track_filter: TrackFilterConfig = TrackFilterConfig()
    still_faces: StillFaceConfig = StillFaceConfig()
    mouth_visibility: MouthVisibilityConfig = MouthVisibilityConfig()
    face_clustering: FaceClusteringConfig = FaceClusteringConfig()
    enrolment: EnrolmentConfig = EnrolmentConfig()

    def __post_init__(self) -> None:
        hold, gap = self.resampling.max_hold_seconds, self.shot_detection.max_frame_gap_seconds
        if hold < gap:
            raise ValueError(
                f"max_hold_seconds={hold} must be at least max_frame_gap_seconds={gap}, "
                "so that the timesteps of a shot are consecutive."
            )


DEFAULT_VISION_CONFIG = VisionConfig()
