"use strict";
// The page's data and shared helpers. The scripts in this directory are concatenated into one.
// Times are seconds of the source. User text is only ever inserted as a text node or drawn on a canvas.

/** @typedef {{start: number, end: number}} Interval */

/**
 * A range of frames of one entry of `pageData.tracks`. A split creates two views of one `source`.
 * @typedef {Interval & {id: number, source: object, startFrame: number, stopFrame: number}} Track
 */

// Browsers round media times, so a seek targets this far after the start of a frame.
const SEEK_EPSILON_SECONDS = 0.002;
const TIME_TOLERANCE_SECONDS = SEEK_EPSILON_SECONDS / 2;
const TRACK_ROW_LENGTH = 5; // x1, y1, x2, y2 and the packed score

const getElement = (id) => document.getElementById(id);
const cloneTemplate = (id) => getElement(id).content.firstElementChild.cloneNode(true);
const createElement = (tag, textContent = "") => Object.assign(document.createElement(tag), { textContent });

const video = getElement("video");
const pageData = JSON.parse(getElement("page-data").textContent); // from page_data.py and writer.py
const frameTimes = decodeArray(pageData.frameTimes, Float64Array);
const totalSeconds = pageData.end - pageData.start;

/** Decodes Base64 text into a typed array of the class `ArrayType`. */
function decodeArray(base64, ArrayType) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new ArrayType(bytes.buffer);
}

// Times and intervals

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
const roundTime = (seconds) => Math.round(seconds * 1000) / 1000;
const getStart = (interval) => interval.start;
const getMidpoint = (interval) => (interval.start + interval.end) / 2;
const getDuration = (interval) => interval.end - interval.start;
const sumDurations = (intervals) => intervals.reduce((sum, interval) => sum + getDuration(interval), 0);
const measureOverlap = (a, b) => Math.max(Math.min(a.end, b.end) - Math.max(a.start, b.start), 0);
const compareStarts = (a, b) => a.start - b.start;
const containsTime = (interval, time) =>
  interval.start <= time + TIME_TOLERANCE_SECONDS && time < interval.end - TIME_TOLERANCE_SECONDS;

/** Returns the index of the last of the sorted `items` that is not after `time`, or -1. */
function findIndexAt(items, time, getTime = (item) => item) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (getTime(items[middle]) <= time + TIME_TOLERANCE_SECONDS) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

/** Returns the one of the sorted, disjoint `intervals` that contains `time`, if any. */
function findIntervalAt(intervals, time) {
  const interval = intervals[findIndexAt(intervals, time, getStart)];
  return interval && containsTime(interval, time) ? interval : undefined;
}

// Tracks

/** Returns a `Track`. `startFrame` and the exclusive `stopFrame` index `frameTimes`. */
function createTrack(id, source, startFrame, stopFrame) {
  const [start, end] = [frameTimes[startFrame], frameTimes[stopFrame] ?? pageData.videoEnd].map(roundTime);
  return { id, source, startFrame, stopFrame, start, end };
}

/** Returns a track's box and score in one frame. Rows are decoded on first use, so a long page opens quickly. */
function getFace({ source }, frameIndex) {
  source.decodedRows ??= decodeArray(source.rows, Int16Array);
  const offset = (frameIndex - source.startFrame) * TRACK_ROW_LENGTH;
  const [x1, y1, x2, y2, packed] = source.decodedRows.subarray(offset, offset + TRACK_ROW_LENGTH);
  return { x1, y1, x2, y2, score: (packed >> 1) / pageData.scoreScale, isSpeaking: Boolean(packed & 1) };
}

// Text

/** Formats `seconds` as M:SS or H:MM:SS, with one decimal if `showTenths`. */
function formatTime(seconds, showTenths = false) {
  const wholeSeconds = Math.floor(seconds + SEEK_EPSILON_SECONDS);
  const [hours, minutes] = [Math.floor(wholeSeconds / 3600), Math.floor(wholeSeconds / 60) % 60];
  const padNumber = (number) => String(number).padStart(2, "0");
  const fraction = showTenths ? `.${Math.floor((seconds + SEEK_EPSILON_SECONDS - wholeSeconds) * 10)}` : "";
  return `${hours ? `${hours}:${padNumber(minutes)}` : minutes}:${padNumber(wholeSeconds % 60)}${fraction}`;
}

const formatInterval = ({ start, end }) => `${formatTime(start, true)}–${formatTime(end, true)}`;
const formatDuration = (seconds) => (seconds < 60 ? `${seconds.toFixed(1)} s` : formatTime(seconds));
const formatCount = (count, singular, plural = `${singular}s`) => `${count} ${count === 1 ? singular : plural}`;
/** Wraps `name` in a bidirectional isolate, so that a right-to-left name does not reorder the text around it. */
const formatName = (name) => `\u2068${name}\u2069`;

// The DOM

/** Sets the text of `node` only if it differs, which avoids a layout. */
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function showStatus(text) {
  getElement("status").title = text;
  setText(getElement("status"), text);
}

/** Resizes and clears `canvas`, and returns its 2D context, scaled to CSS pixels. */
function resetCanvas(canvas, width = canvas.clientWidth, height = canvas.clientHeight) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}
