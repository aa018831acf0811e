// The face boxes and labels over the video. A rectangle is [x, y, width, height] in the canvas's CSS pixels.

const SPEAKING_STYLE = { lineColor: "#1edc46", labelColor: "#0a7d28", lineWidth: 5 };
const SILENT_STYLE = { lineColor: "#f02d2d", labelColor: "#961e1e", lineWidth: 1.5 };
const LABEL_HEIGHT = 20;
const MAX_UNCROWDED_FACES = 4;

let drawnFaces = []; // each with its `rectangle`, in descending priority
let hoveredTrack;

const getFaceStyle = (face) => (face.isSpeaking ? SPEAKING_STYLE : SILENT_STYLE);
const hasIntersection = ([x, y, width, height], [otherX, otherY, otherWidth, otherHeight]) =>
  x < otherX + otherWidth && otherX < x + width && y < otherY + otherHeight && otherY < y + height;
const padLabel = ([x, y, width, height]) => [x, y - LABEL_HEIGHT / 2, width, height + LABEL_HEIGHT];

/** Returns the faces at `time`, in descending priority: hovered, selected, speaking, and then by score. */
function findFacesAt(time) {
  const frameIndex = time < pageData.videoEnd ? findIndexAt(frameTimes, time) : -1;
  const faces = [];
  for (const person of preview.peopleByName.values()) {
    for (const track of person.tracks) {
      if (frameIndex < track.startFrame || frameIndex >= track.stopFrame) continue;
      const face = getFace(track, frameIndex);
      const isSpeaking = preview.isSpeaking(person, frameTimes[frameIndex], face.isSpeaking);
      faces.push({ ...face, person, track, isSpeaking });
    }
  }
  const getPriority = ({ track, person, isSpeaking, score }) =>
    8 * (track === hoveredTrack) + 4 * (person === selection.person) + 2 * isSpeaking + score;
  return faces.sort((a, b) => getPriority(b) - getPriority(a));
}

function drawOverlay() {
  const canvas = getElement("overlay");
  const { clientWidth: canvasWidth, clientHeight: canvasHeight } = canvas;
  const context = resetCanvas(canvas, canvasWidth, canvasHeight);
  // The video is centred and scaled to fit.
  const scale = Math.min(canvasWidth / pageData.width, canvasHeight / pageData.height);
  const [left, top] = [(canvasWidth - pageData.width * scale) / 2, (canvasHeight - pageData.height * scale) / 2];
  const toRectangle = ({ x1, y1, x2, y2 }) =>
    [left + x1 * scale, top + y1 * scale, (x2 - x1) * scale, (y2 - y1) * scale];
  const faces = hasMediaError() ? [] : findFacesAt(playheadTime);
  const descriptions = faces.map((face) => `${face.person.name} is ${face.isSpeaking ? "speaking" : "silent"}`);
  canvas.ariaLabel = descriptions.join(", ") || "No faces";
  const isEnabled = getElement("show-boxes").ariaPressed === "true";
  drawnFaces = isEnabled ? faces.map((face) => ({ ...face, rectangle: toRectangle(face) })) : [];

  const highlightedFaces = drawnFaces.length > 1 ? drawnFaces.filter((face) => face.person === selection.person) : [];
  if (highlightedFaces.length) {
    context.fillStyle = "#0007";
    context.fillRect(0, 0, canvasWidth, canvasHeight);
    for (const { rectangle: [x, y, width, height] } of highlightedFaces) {
      context.clearRect(x - width / 4, y - height / 4, 1.5 * width, 1.5 * height);
    }
  }
  for (const face of drawnFaces.toReversed()) {
    const { lineColor, lineWidth } = getFaceStyle(face);
    const [x, y, width, height] = face.rectangle;
    Object.assign(context, { strokeStyle: lineColor, lineWidth: Math.min(lineWidth, 1.5 + width / 20) });
    context.strokeRect(x, y, width, height);
    if (highlightedFaces.includes(face)) {
      Object.assign(context, { strokeStyle: "#fff", lineWidth: 2 });
      context.strokeRect(x - 5, y - 5, width + 10, height + 10);
    }
  }
  drawLabels(context, canvasWidth, canvasHeight);
}

/** Labels never overlap. In a crowd, a silent face gets one only where it is well clear of the other faces. */
function drawLabels(context, canvasWidth, canvasHeight) {
  Object.assign(context, { font: "600 13px system-ui, sans-serif", textBaseline: "middle" });
  const isCrowded = drawnFaces.length > MAX_UNCROWDED_FACES;
  const drawnLabels = [];
  for (const face of drawnFaces) {
    const text = `${formatName(face.person.name)} ${face.score.toFixed(2)}`;
    const labelWidth = context.measureText(text).width + 10;
    const [x, y, width, height] = face.rectangle;
    const candidates = [y - LABEL_HEIGHT - 2, y + height + 2]
      .flatMap((top) => [x - 2, x + width + 2 - labelWidth].map((left) => [
        clamp(left, 0, Math.max(canvasWidth - labelWidth, 0)),
        clamp(top, 0, canvasHeight - LABEL_HEIGHT),
        labelWidth,
        LABEL_HEIGHT,
      ]))
      .filter((candidate) => !drawnLabels.some((other) => hasIntersection(candidate, other)));
    const isClearOfFaces = (candidate) =>
      !drawnFaces.some((other) => other !== face && hasIntersection(padLabel(candidate), other.rectangle));
    const isRequired = !isCrowded || face.isSpeaking || face.person === selection.person || face.track === hoveredTrack;
    const label = candidates.find(isClearOfFaces) ?? (isRequired ? candidates[0] : undefined);
    if (!label) continue;
    drawnLabels.push(label);
    context.fillStyle = getFaceStyle(face).labelColor;
    context.fillRect(...label);
    context.fillStyle = "#fff";
    context.fillText(text, label[0] + 5, label[1] + LABEL_HEIGHT / 2 + 1);
  }
}

/** Returns the smallest face under the pointer, because a nested box could not be clicked otherwise. */
function findFaceAtPointer({ offsetX, offsetY }) {
  const faces = drawnFaces.filter((face) => hasIntersection(face.rectangle, [offsetX, offsetY, 0, 0]));
  return faces.sort((a, b) => a.rectangle[2] - b.rectangle[2])[0];
}

function selectFace({ person, track }) {
  setSelection(person, findIntervalAt(person.turns, playheadTime), track);
  scrollToLane(person);
}

/** Cycles through the visible faces from left to right. */
function selectNextFace() {
  const faces = findFacesAt(playheadTime).sort((a, b) => a.x1 - b.x1);
  const nextFace = faces[(faces.findIndex(({ track }) => track === getSelectedTrack()) + 1) % faces.length];
  if (nextFace) selectFace(nextFace);
}

function initializeOverlay() {
  const canvas = getElement("overlay");
  getElement("stage").style.setProperty("--aspect-ratio", pageData.width ? pageData.width / pageData.height : 4);
  canvas.onclick = (event) => {
    const face = findFaceAtPointer(event);
    if (face) selectFace(face);
    else togglePlayback();
  };
  canvas.onpointermove = canvas.onpointerleave = (event) => {
    const track = event.type === "pointermove" ? findFaceAtPointer(event)?.track : undefined;
    if (track === hoveredTrack) return;
    hoveredTrack = track;
    drawOverlay();
  };
}
