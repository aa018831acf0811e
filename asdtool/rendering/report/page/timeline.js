// The timeline: one lane for each person, with zooming, panning and dragging.

const MIN_VIEW_SECONDS = 4;
const RULER_STEPS_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600];
const MIN_RULER_STEP_PIXELS = 70;
const DRAG_HANDLE_PIXELS = 6;
const MIN_BAR_PIXELS = 0.7; // keeps a short turn visible on a long timeline
const LOW_CONFIDENCE_THRESHOLD = 0.5;

const view = { start: pageData.start, duration: totalSeconds }; // the displayed time range
const lanesByKey = new Map(); // by `Person.key`
const visibleLanes = new Set(); // only these are drawn
const laneObserver = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) visibleLanes[isIntersecting ? "add" : "delete"](target);
  drawLanes();
});
let draggedInterval; // the turn that the current drag would give the selected person

// Lanes

const hasLowConfidence = (turn) => !turn.isReviewed && turn.confidence < LOW_CONFIDENCE_THRESHOLD;

/** Creates or updates the lane element of `person`, and returns it. */
function updateLane(person) {
  if (!lanesByKey.has(person.key)) {
    const lane = cloneTemplate("lane");
    lanesByKey.set(person.key, lane);
    lane.firstElementChild.onclick = () => seekToPerson(lane.person);
    addStripListeners(lane.lastElementChild, () => lane.person);
    laneObserver.observe(lane);
  }
  const lane = Object.assign(lanesByKey.get(person.key), { person });
  const [thumbnail, nameLabel, durationLabel] = lane.firstElementChild.children;
  const speechSeconds = sumDurations(person.turns);
  nameLabel.title = person.name;
  setText(nameLabel, person.name);
  setText(durationLabel, speechSeconds
    ? `${formatDuration(speechSeconds)} · ${Math.round((100 * speechSeconds) / totalSeconds)}%`
    : `visible for ${formatDuration(sumDurations(person.tracks))}`);
  attachThumbnail(thumbnail, person);
  lane.style.setProperty("--color", person.color);
  return lane;
}

/** Lists the speakers, and then the silent faces in a collapsible group. A selected face is always shown. */
function buildLanes() {
  const people = preview.listPeople();
  const silentPeople = people.filter((person) => !person.turns.length);
  const silentGroup = getElement("silent");
  const isPinned = (person) => person === selection.person && !silentGroup.open;
  silentGroup.hidden = !silentPeople.length;
  setText(silentGroup.firstElementChild, formatCount(silentPeople.length, "silent face"));
  setLanes(getElement("speakers"), people.filter((person) => person.turns.length || isPinned(person)));
  setLanes(silentGroup.lastElementChild, silentGroup.open ? silentPeople : []);
}

function setLanes(container, people) {
  const lanes = people.map(updateLane);
  const { children } = container;
  const isUnchanged = lanes.length === children.length && lanes.every((lane, index) => lane === children[index]);
  if (!isUnchanged) container.replaceChildren(...lanes);
}

function drawLanes() {
  const style = getComputedStyle(document.body);
  const [onScreenColor, warningColor, textColor] =
    ["--on-screen", "--warning", "--text"].map((name) => style.getPropertyValue(name));
  // All sizes are read before any canvas is resized, which would force another layout.
  const measuredLanes = [...visibleLanes].map((lane) => [lane, lane.lastElementChild.getBoundingClientRect()]);
  for (const [lane, { width, height }] of measuredLanes) {
    const { person } = lane;
    const context = resetCanvas(lane.lastElementChild, width, height);
    const toX = (time) => clamp(((time - view.start) / view.duration) * width, -9, width + 9);
    const measureBar = ({ start, end }) => [toX(start), Math.max(toX(end) - toX(start), MIN_BAR_PIXELS)];
    const drawBars = (intervals, color, top, bottom) => {
      context.fillStyle = color;
      for (const interval of intervals) {
        if (interval.end < view.start || interval.start > view.start + view.duration) continue;
        const [left, barWidth] = measureBar(interval);
        context.fillRect(left, top, barWidth, bottom - top);
      }
    };
    const { turns } = person;
    drawBars(person.tracks, onScreenColor, 0, height);
    drawBars(turns.filter((turn) => turn.isVisible), person.color, 4, height - 4);
    drawBars(turns.filter((turn) => !turn.isVisible), person.color, 0.35 * height, 0.65 * height);
    drawBars(turns.filter(hasLowConfidence), warningColor, 0, 4);
    drawBars(turns.filter((turn) => turn.isReviewed), textColor, height - 4, height - 1);
    lane.classList.toggle("selected", person === selection.person);
    const outlinedInterval = draggedInterval ?? selection.turn;
    if (person === selection.person && outlinedInterval) {
      const [left, barWidth] = measureBar(outlinedInterval);
      Object.assign(context, { strokeStyle: textColor, lineWidth: 2 });
      context.strokeRect(left, 1, barWidth, height - 2);
    }
  }
}

/** Scrolls the timeline to the lane of `person`. Unlike `scrollIntoView`, this never scrolls the page. */
function scrollToLane(person) {
  const lane = lanesByKey.get(person.key);
  if (!lane?.isConnected) return;
  const timeline = getElement("timeline");
  const [laneBounds, axisBounds, timelineBounds] =
    [lane, getElement("axis"), timeline].map((node) => node.getBoundingClientRect());
  const overflowBelow = Math.max(laneBounds.bottom - timelineBounds.bottom, 0);
  timeline.scrollTop += Math.min(laneBounds.top - axisBounds.bottom, overflowBelow);
}

// The view and the playhead

const isInView = (time) => view.start <= time && time <= view.start + view.duration;

function setView(start, duration = view.duration) {
  view.duration = clamp(duration, Math.min(MIN_VIEW_SECONDS, totalSeconds), totalSeconds);
  view.start = clamp(start, pageData.start, pageData.end - view.duration);
  renderRuler();
  getElement("overview").classList.toggle("unzoomed", view.duration === totalSeconds);
  const { style } = getElement("overview-thumb");
  style.width = `${(100 * view.duration) / totalSeconds}%`;
  style.left = `min(${(100 * (view.start - pageData.start)) / totalSeconds}%, 100% - 16px)`;
  drawLanes();
  renderPlayhead();
}

/** Multiplies the view's duration by `factor`, keeping `pivotTime` at the same position. */
function zoomView(factor, pivotTime = isInView(playheadTime) ? playheadTime : view.start + view.duration / 2) {
  const duration = clamp(view.duration * factor, MIN_VIEW_SECONDS, totalSeconds);
  setView(pivotTime - ((pivotTime - view.start) * duration) / view.duration, duration);
}

/** Moves the view by `fraction` of its duration. */
const panView = (fraction) => setView(view.start + fraction * view.duration);

function renderRuler() {
  const ruler = getElement("ruler");
  const minStep = (view.duration * MIN_RULER_STEP_PIXELS) / Math.max(ruler.clientWidth, MIN_RULER_STEP_PIXELS);
  const step = RULER_STEPS_SECONDS.find((seconds) => seconds >= minStep) ?? Math.ceil(minStep / 3600) * 3600;
  ruler.replaceChildren();
  const maxTime = view.start + view.duration - minStep * 0.7; // leaves space for the last label
  for (let time = Math.ceil(view.start / step) * step; time < maxTime; time += step) {
    const label = ruler.appendChild(createElement("span", formatTime(time)));
    label.style.left = `${(100 * (time - view.start)) / view.duration}%`;
  }
}

function renderPlayhead() {
  const [ruler, playhead] = [getElement("ruler"), getElement("playhead")];
  const offsetPixels = (ruler.clientWidth - 2) * ((playheadTime - view.start) / view.duration);
  playhead.style.transform = `translateX(${ruler.offsetLeft + offsetPixels}px)`;
  playhead.hidden = !isInView(playheadTime);
  ruler.ariaValueNow = playheadTime;
  ruler.ariaValueText = formatTime(playheadTime);
  for (const lane of visibleLanes) {
    lane.classList.toggle("speaking", Boolean(findIntervalAt(lane.person.turns, playheadTime)));
  }
}

// Pointer input

/** Returns the pointer's horizontal position, as a fraction of the ruler's width. */
function getPointerFraction(event) {
  const { left, width } = getElement("ruler").getBoundingClientRect();
  return clamp((event.clientX - left) / width, 0, 0.999);
}

const getPointerTime = (event) => view.start + getPointerFraction(event) * view.duration;
const getHandleSeconds = () => (DRAG_HANDLE_PIXELS * view.duration) / getElement("ruler").clientWidth;

/** If the pointer is on one boundary of the selected turn in the lane of `person`, returns the other boundary. */
function findOppositeBoundary(event, person) {
  const { turn } = selection;
  if (!turn || person !== selection.person) return undefined;
  const [time, handleSeconds] = [getPointerTime(event), getHandleSeconds()];
  if (getDuration(turn) < 2 * handleSeconds) return undefined;
  if (Math.abs(time - turn.start) < handleSeconds) return turn.end;
  return Math.abs(time - turn.end) < handleSeconds ? turn.start : undefined;
}

/** Makes `strip` seek. If `getPerson` returns a person, it also selects, trims and adds their turns. */
function addStripListeners(strip, getPerson = () => undefined) {
  let fixedTime; // a drag that sets a turn extends from here to the pointer
  let pointerDownX;
  strip.onpointerdown = (event) => {
    if (event.button !== 0) return;
    const [person, time] = [getPerson(), getPointerTime(event)];
    strip.setPointerCapture(event.pointerId);
    pointerDownX = event.clientX;
    fixedTime = person && (event.shiftKey ? time : findOppositeBoundary(event, person));
    seekTo(time);
    if (person && event.shiftKey) setSelection(person);
    else if (person && fixedTime === undefined) {
      const margin = getHandleSeconds() / 2;
      const nearbyTurns = [0, -margin, margin].map((offset) => findIntervalAt(person.turns, time + offset));
      setSelection(person, nearbyTurns.find(Boolean));
    }
  };
  strip.onpointermove = (event) => {
    if (!strip.hasPointerCapture(event.pointerId)) {
      strip.style.cursor = findOppositeBoundary(event, getPerson()) === undefined ? "" : "ew-resize";
      return;
    }
    const time = getPointerTime(event);
    seekTo(time);
    const isClick = !draggedInterval && Math.abs(event.clientX - pointerDownX) < DRAG_HANDLE_PIXELS / 2;
    if (fixedTime === undefined || isClick) return;
    draggedInterval = { start: Math.min(fixedTime, time), end: Math.max(fixedTime, time) };
    drawLanes();
  };
  strip.onpointerup = strip.onpointercancel = ({ type }) => {
    const interval = draggedInterval;
    draggedInterval = undefined;
    if (interval && type === "pointerup") setTurn(interval.start, interval.end, selection.turn);
    else drawLanes();
  };
}

function initializeTimeline() {
  const [ruler, overview] = [getElement("ruler"), getElement("overview")];
  Object.assign(ruler, { ariaValueMin: pageData.start, ariaValueMax: pageData.end });
  addStripListeners(ruler);
  let dragOffsetSeconds; // from the start of the view to the pointer
  const getOverviewTime = (event) => pageData.start + getPointerFraction(event) * totalSeconds;
  overview.onpointerdown = (event) => {
    dragOffsetSeconds = event.target === overview ? view.duration / 2 : getOverviewTime(event) - view.start;
    overview.setPointerCapture(event.pointerId);
    overview.onpointermove(event);
  };
  overview.onpointermove = (event) => {
    if (overview.hasPointerCapture(event.pointerId)) setView(getOverviewTime(event) - dragOffsetSeconds);
  };
  getElement("timeline").onwheel = (event) => {
    const isHorizontal = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    const deltaPixels = isHorizontal ? event.deltaX : event.deltaY;
    if (event.ctrlKey || event.metaKey) zoomView(2 ** (deltaPixels / 200), getPointerTime(event));
    else if (isHorizontal || event.shiftKey) panView(deltaPixels / ruler.clientWidth);
    else return;
    event.preventDefault();
  };
  getElement("silent").ontoggle = buildLanes;
  new ResizeObserver(() => zoomView(1)).observe(ruler);
  matchMedia("(prefers-color-scheme: dark)").onchange = drawLanes;
}
