// The draft: the corrections made on this page, anchored, kept in localStorage and saved as a file.
// Browsers hold drafts from earlier releases, so the storage key and the property names below must not change.

/**
 * One undoable user action.
 * @typedef {object} Step
 * @property {string} text Its description.
 * @property {object[]} edits Its corrections, as lines of the corrections file (corrections/schema.py).
 * @property {string} analysis The `pageData.analysisDigest` of the page on which it was made.
 * @property {boolean} shown Whether the preview includes it.
 * @property {boolean} [saved] Whether any saved file contains it.
 */

/**
 * @typedef {object} Draft
 * @property {Step[]} steps The undo stack.
 * @property {Step[]} undone The redo stack.
 * @property {string[]} withdrawn The ids of corrections that were saved and then undone.
 * @property {?string} savedAs The name of the saved file, or null if the draft has changed since.
 * @property {string[]} applied The `PAGE_VERSION` of the page that last loaded the draft.
 */

const STORAGE_KEY = `asdtool ${pageData.draftKey} ${location.pathname}`;
const PAGE_VERSION = [...pageData.appliedIds, ...pageData.undoneIds.map((id) => `undone ${id}`)];
const ANCHOR_SAMPLE_SIZE = 3; // as in corrections/anchors.py
const GENERATED_NAME = /^(person|offscreen)_\d+$/; // as in result.py

/** @type {Preview} */
let preview;
/** @type {Draft} */
let draft;
let isStorageAvailable = true;

const generateId = () => [...crypto.getRandomValues(new Uint32Array(2))].map((word) => word.toString(36)).join("");
const hasCorrections = () => draft.steps.length + draft.withdrawn.length > 0;
const hasUnsavedCorrections = () => hasCorrections() && !draft.savedAs;

/** Loads the stored draft. Returns whether another version of the page stored it, so that it was pruned. */
function loadDraft() {
  draft = { steps: [], undone: [], withdrawn: [], savedAs: null, applied: PAGE_VERSION };
  try {
    Object.assign(draft, JSON.parse(localStorage.getItem(STORAGE_KEY)));
  } catch {
    isStorageAvailable = false;
  }
  const isOutdated = String(draft.applied) !== String(PAGE_VERSION);
  if (isOutdated) {
    // The page has been regenerated, and some of the draft has been applied to its result, or applied and undone.
    const receivedIds = new Set([...pageData.appliedIds, ...pageData.undoneIds]);
    draft.steps = draft.steps.filter((step) => !step.edits.some(({ id }) => receivedIds.has(id)));
    draft.withdrawn = draft.withdrawn.filter((id) => pageData.appliedIds.includes(id));
    Object.assign(draft, { undone: [], applied: PAGE_VERSION });
  }
  rebuildPreview();
  return isOutdated;
}

function storeDraft(savedFileName = null) {
  draft.savedAs = savedFileName;
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(draft));
    isStorageAvailable = true;
  } catch {
    isStorageAvailable = false;
  }
}

function rebuildPreview() {
  preview = new Preview();
  for (const step of draft.steps) previewStep(step);
}

function previewStep(step) {
  const isSameAnalysis = step.analysis === pageData.analysisDigest;
  step.shown = isSameAnalysis && step.edits.every((correction) => preview.applyCorrection(correction));
}

/** Returns the anchor by which any analysis of the video can identify the face of `track`. */
function createFaceAnchor(track) {
  const frameCount = track.stopFrame - track.startFrame;
  const boxCount = Math.min(Math.floor(getDuration(track)) + 1, pageData.maxAnchorBoxes, frameCount);
  const boxes = Array.from({ length: boxCount }, (_, boxIndex) => {
    const frameIndex = track.startFrame + Math.floor(((boxIndex + 0.5) * frameCount) / boxCount);
    const { x1, y1, x2, y2 } = getFace(track, frameIndex);
    return [roundTime(frameTimes[frameIndex]), x1, y1, x2, y2];
  });
  return { start: track.start, end: track.end, track: track.id, boxes };
}

/** Returns anchors for the tracks of `person`, or else their turns. Unless `isComplete`, only the longest few. */
function createPersonAnchors(person, isComplete) {
  const hasTracks = person.tracks.length > 0;
  let intervals = hasTracks ? person.tracks : person.turns;
  // A turn that the user has set lies on somebody else's voice, so it identifies only a speaker who has no name.
  if (!isComplete && !hasTracks && !GENERATED_NAME.test(person.name)) {
    intervals = intervals.filter((turn) => !turn.isReviewed);
  }
  if (!isComplete) {
    intervals = intervals.toSorted((a, b) => getDuration(b) - getDuration(a)).slice(0, ANCHOR_SAMPLE_SIZE);
  }
  return intervals.map(hasTracks ? createFaceAnchor : ({ start, end }) => ({ start, end }));
}

/**
 * Records, previews and stores one step.
 * @param {string} description
 * @param {function(function(object, Track=))} buildStep Receives a function that adds one correction to the step,
 *     with the track that the correction changes, if any.
 */
function recordStep(description, buildStep) {
  const step = { text: description, edits: [], analysis: pageData.analysisDigest, shown: true };
  // Kept for the whole step, because one correction may remove the only turn of a speaker whom the next one names.
  const anchorsByName = new Map();
  buildStep((request, track) => {
    const correction = { ...request, track: track?.id, id: generateId(), face: track && createFaceAnchor(track) };
    const anchorEntries = [correction.to, correction.person].flatMap((name) => {
      const person = preview.peopleByName.get(name);
      const isComplete = name === correction.person && correction.action !== "assign";
      const anchors = person ? createPersonAnchors(person, isComplete) : [];
      if (anchors.length) anchorsByName.set(name, anchors);
      return anchorsByName.has(name) ? [[name, anchorsByName.get(name)]] : [];
    });
    step.edits.push({ ...correction, places: Object.fromEntries(anchorEntries) });
    preview.applyCorrection(correction);
  });
  draft.steps.push(step);
  draft.undone = [];
  storeDraft();
  showStatus(description);
}

function undoStep() {
  const step = draft.steps.pop();
  draft.undone.push(step);
  // A file that contained the step may have been applied, so the next file must undo it.
  if (step.saved) draft.withdrawn.push(...step.edits.map(({ id }) => id));
  rebuildPreview();
  storeDraft();
  showStatus(`Undone: ${step.text}`);
}

function redoStep() {
  const step = draft.undone.pop();
  draft.steps.push(step);
  // The result may have recorded the old ids as undone, so they stay withdrawn.
  for (const correction of step.edits) correction.id = generateId();
  step.saved = false;
  previewStep(step);
  storeDraft();
  showStatus(step.text);
}

function downloadCorrectionsFile() {
  const { correctionsFormatVersion, videoName, fingerprint, reportId } = pageData;
  const records = [
    { asdtool_corrections: correctionsFormatVersion, video: videoName, fingerprint, report: reportId },
    ...draft.withdrawn.map((id) => ({ action: "undo", id })),
    ...draft.steps.flatMap((step) => step.edits),
  ];
  const text = records.map((record) => `${JSON.stringify(record)}\n`).join("");
  const stem = videoName.replace(/\.[^.]*$/, "").replace(/[^\p{L}\p{N}]+/gu, "_").slice(0, 40);
  // The name is unique because a browser renames a duplicate, and the export command would then read the older file.
  const fileName = `${stem}.corrections-${generateId().slice(0, 5)}.jsonl`;
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(createElement("a"), { href, download: fileName }).click();
  for (const step of draft.steps) step.saved = true;
  storeDraft(fileName);
  showStatus(`Saved ${fileName}`);
}
