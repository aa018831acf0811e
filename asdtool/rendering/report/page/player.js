// Playback and seeking. A `direction` is 1 for forward and -1 for backward.

const SKIP_SECONDS = 5;
const MIN_TURN_PLAYBACK_SECONDS = 1.5; // a single word cannot be judged without context
const FRAME_CALLBACK_TIMEOUT_SECONDS = 0.2;
const AUDIO_ONLY_STEPS_PER_SECOND = 25;
// If the audio outlasts the video, the user can seek beyond the last frame.
const MAX_SEEK_TIME = pageData.end - pageData.videoEnd > 0.1 ? pageData.end - 0.05 : frameTimes.at(-1);

let playheadTime = pageData.start;
let playbackRange; // at its end, playback pauses and returns to its start

/** Renders the page at `time`. A view that the user has panned away from the playhead follows only if `isSeek`. */
function updatePlayhead(time, isSeek = false) {
  const shouldFollow = isSeek || isInView(playheadTime);
  playheadTime = clamp(time, pageData.start, pageData.end);
  if (shouldFollow && !isInView(playheadTime)) setView(playheadTime - view.duration / 10);
  renderPlayhead();
  drawOverlay();
  setText(getElement("clock"), `${formatTime(playheadTime)} / ${formatTime(pageData.end)}`);
  highlightCurrentLines(isSeek);
  renderToolbar();
}

function seekTo(time) {
  const targetTime = clamp(time, pageData.start, MAX_SEEK_TIME) + SEEK_EPSILON_SECONDS;
  playbackRange = undefined;
  video.currentTime = targetTime - pageData.mediaStart;
  updatePlayhead(targetTime, true);
}

function handlePlaybackTime(time) {
  if (time >= playbackRange?.end) {
    video.pause();
    return seekTo(playbackRange.start);
  }
  if (time >= pageData.end) video.pause(); // the source may continue beyond the analysed range
  updatePlayhead(time);
}

function startPlayback() {
  // The promise rejects when a pause interrupts it, or on an error that the video's error event also reports.
  if (!hasMediaError()) video.play().catch(() => {});
}

function togglePlayback() {
  playbackRange = undefined;
  if (!video.paused) return video.pause();
  if (playheadTime >= MAX_SEEK_TIME || video.ended) seekTo(pageData.start);
  startPlayback();
}

function playSelectedTurn() {
  const { start, end } = selection.turn;
  const margin = Math.max(MIN_TURN_PLAYBACK_SECONDS - (end - start), 0) / 2;
  seekTo(start - margin);
  playbackRange = { start, end: end + margin };
  startPlayback();
}

function seekToAdjacentFrame(direction) {
  video.pause();
  const hasFrame = playheadTime < pageData.videoEnd;
  const frameTime = hasFrame ? frameTimes[findIndexAt(frameTimes, playheadTime) + direction] : undefined;
  seekTo(frameTime ?? playheadTime + direction / AUDIO_ONLY_STEPS_PER_SECOND);
}

function seekToTurn({ person, turn }) {
  seekTo(turn.start);
  setSelection(person, turn);
  scrollToLane(person);
}

/** Returns the index of the next or previous of the sorted `intervals`. One that has only just started is skipped. */
function findAdjacentIndex(intervals, direction) {
  const time = direction > 0 ? playheadTime : playheadTime - (video.paused ? 0.01 : 0.5);
  return findIndexAt(intervals, time, getStart) + (direction > 0);
}

function seekToAdjacentTurn(direction) {
  const entries = listTurnEntries().sort((a, b) => compareStarts(a.turn, b.turn));
  const turns = entries.map(({ turn }) => turn);
  // Turns can start at the same time, so at the start of the selected turn the step is by index.
  const isAtSelectedTurn = selection.turn && Math.abs(playheadTime - selection.turn.start) < 2 * SEEK_EPSILON_SECONDS;
  const index = isAtSelectedTurn ? turns.indexOf(selection.turn) + direction : findAdjacentIndex(turns, direction);
  if (entries[index]) seekToTurn(entries[index]);
  else if (direction < 0) seekTo(pageData.start);
}

/** Seeks to the middle of a track of `person`, because its first frames often show a fade or a partial face. */
function seekToAdjacentAppearance(direction, person = selection.person) {
  const midpoints = person.tracks
    .map((track) => ({ start: frameTimes[(track.startFrame + track.stopFrame - 1) >> 1], track }))
    .sort(compareStarts);
  const index = (findAdjacentIndex(midpoints, direction) + midpoints.length) % midpoints.length;
  seekTo(midpoints[index].start);
  setSelection(person, findIntervalAt(person.turns, playheadTime), midpoints[index].track);
  showStatus(`Appearance ${index + 1} of ${midpoints.length}`);
}

/** Seeks to the next turn of `person`, or to their next appearance if they never speak. */
function seekToPerson(person) {
  if (!person.turns.length) return seekToAdjacentAppearance(1, person);
  seekToTurn({ person, turn: person.turns[findAdjacentIndex(person.turns, 1)] ?? person.turns[0] });
}

function initializePlayer() {
  const getVideoTime = () => video.currentTime + pageData.mediaStart;
  // During playback, follow the presented frame, because `currentTime` runs ahead of it.
  function handleVideoFrame(_, frame) {
    if (frame && !video.paused && !video.seeking) handlePlaybackTime(frame.mediaTime + pageData.mediaStart);
    video.requestVideoFrameCallback?.(handleVideoFrame);
  }
  handleVideoFrame();
  // No frames are presented for an audio file, during a static slide, or in a hidden tab.
  video.ontimeupdate = () => {
    const isFrameOverdue = getVideoTime() - playheadTime > FRAME_CALLBACK_TIMEOUT_SECONDS;
    if (!video.paused && isFrameOverdue) handlePlaybackTime(getVideoTime());
  };
  video.onplay = video.onpause = () => {
    getElement("play").textContent = video.paused ? "Play" : "Pause";
    if (video.paused && video.readyState) updatePlayhead(getVideoTime());
  };
  new ResizeObserver(drawOverlay).observe(getElement("stage"));
}
