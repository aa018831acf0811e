// The transcript beside the video.

let currentLines = []; // those at the playhead
// A roving tabindex: if every line were a tab stop, the other controls would be thousands of key presses away.
let tabStopButton;

function initializeTranscript() {
  for (const line of pageData.transcript) {
    line.button = Object.assign(cloneTemplate("row"), { tabIndex: -1, onclick: () => seekTo(line.start) });
    line.button.firstElementChild.textContent = formatTime(line.start);
    line.button.lastElementChild.textContent = line.text;
    getElement("transcript").append(line.button);
  }
  if (pageData.transcript.length) moveTabStop(pageData.transcript[0].button);
}

function renderLineSpeakers() {
  pageData.transcript.forEach((line, index) => {
    const { name = "", color = "gray" } = preview.lineSpeakers[index] ?? {};
    if (line.renderedKey === name + color) return;
    line.renderedKey = name + color;
    line.button.children[1].textContent = name;
    line.button.style.setProperty("--color", color);
  });
}

function moveTabStop(button) {
  const hadFocus = getElement("transcript").contains(document.activeElement);
  if (tabStopButton) tabStopButton.tabIndex = -1;
  tabStopButton = button;
  button.tabIndex = 0;
  if (hadFocus) button.focus({ preventScroll: true });
}

/** Returns the pixels by which the transcript must scroll to show all of `button`. */
function getScrollDistance(button) {
  const [lineBounds, panelBounds] = [button, getElement("transcript")].map((node) => node.getBoundingClientRect());
  return Math.min(lineBounds.top - panelBounds.top, Math.max(lineBounds.bottom - panelBounds.bottom, 0));
}

/** Highlights the lines at the playhead. Scrolls to them if `isSeek`, or if the user has not scrolled away. */
function highlightCurrentLines(isSeek) {
  const lines = pageData.transcript.filter((line) => containsTime(line, playheadTime));
  if (lines.length !== currentLines.length || lines.some((line, index) => line !== currentLines[index])) {
    for (const { button } of currentLines) button.removeAttribute("aria-current");
    for (const { button } of lines) button.setAttribute("aria-current", "true");
    currentLines = lines;
  }
  const latestButton = pageData.transcript[findIndexAt(pageData.transcript, playheadTime, getStart)]?.button;
  if (!latestButton || (latestButton === tabStopButton && !isSeek)) return;
  const shouldScroll = isSeek || Math.abs(getScrollDistance(tabStopButton)) < tabStopButton.offsetHeight;
  moveTabStop(latestButton);
  if (shouldScroll) getElement("transcript").scrollTop += getScrollDistance(latestButton);
}

/** Seeks to the next (1) or previous (-1) line. More than 0.5 s into a line, -1 returns to its start. */
function seekToAdjacentLine(direction) {
  const lines = pageData.transcript;
  const index = direction > 0
    ? findIndexAt(lines, playheadTime, getStart) + 1
    : findIndexAt(lines, playheadTime - 0.5, getStart);
  if (lines[index]) seekTo(lines[index].start);
}
