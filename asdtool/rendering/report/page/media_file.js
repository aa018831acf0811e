// Verifying that the page plays the analysed media file, and letting the user locate a moved one.

const DURATION_TOLERANCE_SECONDS = 1; // browsers measure a file's duration slightly differently
const ASPECT_RATIO_TOLERANCE = 0.03;

let isFileVerified = false; // whether the user has chosen a file whose sampled bytes match

const hasMediaError = () => !getElement("media-error").hidden;

/** Covers the video with `message`. An empty message clears the error. */
function setMediaError(message) {
  getElement("media-error").hidden = !message;
  const { name, byteCount } = pageData.mediaFile;
  const sizeText = byteCount ? ` (${(byteCount / 1e6).toFixed(1)} MB)` : "";
  getElement("media-error-text").textContent = `${message} This page needs ${formatName(name)}${sizeText}.`;
  if (message) video.pause();
  else loadPendingThumbnails();
  drawOverlay();
}

/** A page opened from disk cannot read the file that it links to, so only duration and aspect ratio are compared. */
function checkLoadedMedia() {
  if (video.error) {
    setMediaError(isFileVerified ? "This browser cannot play the video." : "The video has moved, or cannot be played.");
    return;
  }
  if (!video.readyState) return;
  const aspectRatioError = (video.videoWidth * pageData.height) / (video.videoHeight * pageData.width) - 1;
  const expectedSeconds = pageData.mediaFile.durationSeconds ?? video.duration;
  const durationError = Number.isFinite(video.duration) ? video.duration - expectedSeconds : 0;
  const isDifferent =
    Math.abs(aspectRatioError) > ASPECT_RATIO_TOLERANCE || Math.abs(durationError) > DURATION_TOLERANCE_SECONDS;
  setMediaError(isDifferent && !isFileVerified ? "The linked file is a different video." : "");
}

/** Plays the `File` that the user has chosen, unless its size or sampled bytes differ from those that are known. */
async function loadChosenFile(file) {
  if (!file) return;
  const { byteCount, samples = [] } = pageData.mediaFile;
  const comparisons = samples.map(async ([offset, base64]) => {
    const expected = decodeArray(base64, Uint8Array);
    const actual = new Uint8Array(await file.slice(offset, offset + expected.length).arrayBuffer());
    return String(actual) === String(expected);
  });
  isFileVerified = file.size === byteCount && (await Promise.all(comparisons)).every(Boolean);
  if (byteCount && !isFileVerified) return setMediaError(`${formatName(file.name)} is a different video.`);
  video.src = URL.createObjectURL(file);
  seekTo(playheadTime);
}

function initializeMediaFile() {
  video.onerror = video.onloadedmetadata = checkLoadedMedia;
  getElement("file-input").onchange = ({ target }) => loadChosenFile(target.files[0]);
  checkLoadedMedia();
}
