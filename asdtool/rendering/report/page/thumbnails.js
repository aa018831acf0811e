// Each person's thumbnail: the embedded JPEG, or else a crop of the video that is decoded when first shown.

const THUMBNAIL_PIXELS = 96;

const thumbnailImages = new Map(); // a promise of the image, by the person's entry in `pageData.people`
const pendingCanvases = new Set(); // those in the viewport that have no image yet
const thumbnailObserver = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) pendingCanvases[isIntersecting ? "add" : "delete"](target);
  loadPendingThumbnails();
});
const thumbnailVideo = Object.assign(createElement("video"), { muted: true, preload: "auto" });
let isCropping = false;

/** Makes `canvas` show the thumbnail of a `Person` once it enters the viewport. */
function attachThumbnail(canvas, { source }) {
  if (canvas.source === source) return;
  Object.assign(canvas, { source, width: 0, height: 0 });
  if (source?.thumbnailCrop) thumbnailObserver.observe(canvas);
}

async function loadPendingThumbnails() {
  for (const canvas of [...pendingCanvases]) {
    const { source } = canvas;
    if (!thumbnailImages.has(source) && source?.thumbnailJpeg) {
      thumbnailImages.set(source, createImageBitmap(new Blob([decodeArray(source.thumbnailJpeg, Uint8Array)])));
    }
    if (source?.thumbnailCrop && !thumbnailImages.has(source)) continue;
    pendingCanvases.delete(canvas);
    thumbnailObserver.unobserve(canvas);
    thumbnailImages.get(source)?.then((image) => {
      if (canvas.source !== source) return;
      canvas.width = canvas.height = THUMBNAIL_PIXELS;
      canvas.getContext("2d").drawImage(image, 0, 0);
    });
  }
  // Crops share one decoder, so they run one at a time.
  const [nextCanvas] = pendingCanvases;
  if (!nextCanvas || isCropping || !video.readyState || hasMediaError()) return;
  const { source } = nextCanvas;
  isCropping = true;
  thumbnailImages.set(source, Promise.resolve(await cropVideoFrame(source.thumbnailCrop)));
  isCropping = false;
  loadPendingThumbnails();
}

/** Returns a canvas with a square crop of the frame at `time`. */
async function cropVideoFrame([time, x1, y1, x2]) {
  const waitForEvent = (handlerName) =>
    new Promise((resolve) => (thumbnailVideo[handlerName] = thumbnailVideo.onerror = resolve));
  if (thumbnailVideo.src !== video.src) {
    thumbnailVideo.src = video.src;
    await waitForEvent("onloadeddata");
  }
  thumbnailVideo.currentTime = time + SEEK_EPSILON_SECONDS - pageData.mediaStart;
  if (!thumbnailVideo.error) await waitForEvent("onseeked");
  const canvas = Object.assign(createElement("canvas"), { width: THUMBNAIL_PIXELS, height: THUMBNAIL_PIXELS });
  const scale = THUMBNAIL_PIXELS / (x2 - x1);
  const [width, height] = [pageData.width * scale, pageData.height * scale];
  canvas.getContext("2d").drawImage(thumbnailVideo, -x1 * scale, -y1 * scale, width, height);
  return canvas;
}
