// The dialog in which the user picks a person, and optionally a part of a turn or track.

const MAX_PICKER_OPTIONS = 40;

/** Returns `text` as `asdtool export` would store it: on one line, in NFC form. */
const sanitizeName = (text) => text.replace(/[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\ufffe\uffff]/gu, " ").trim().normalize();
/** Returns the form in which names are compared, as `normalize_name` in utils/text.py does. */
const normalizeName = (name) => name.replace(/[\u200b\u2060\ufeff]/g, "").replace(/\s+/g, " ").trim().normalize();

/**
 * @param {string} title
 * @param {object} options
 * @param {"turn"|"track"|"rename"|"merge"} options.mode "merge" accepts only an existing person, and only "turn"
 *     accepts the offscreen label. Except with "merge", Enter picks the typed name and never completes it.
 * @param {Interval} [options.interval] The turn or track, which can be picked whole or on one side of `splitTime`.
 * @param {number} [options.splitTime]
 * @param {function(string, Interval=)} onPick Receives the name, and the picked part of `interval`.
 */
function openPersonPicker(title, { mode, interval, splitTime = getEditTime() }, onPick) {
  video.pause();
  const [dialog, input, optionList] = ["picker", "picker-input", "picker-options"].map(getElement);
  const [isTurn, isRename, isMerge] = [mode === "turn", mode === "rename", mode === "merge"];
  const ranges = renderRangeOptions(interval, mode, splitTime);
  const candidates = preview.listPeople()
    .filter((person) => person !== selection.person && (isTurn || !isOffscreen(person)));
  // The most likely target of a turn is a visible face, and that of anything else is a speaker.
  const isVisible = (person) => person.tracks.some((track) => containsTime(track, playheadTime));
  const getPriority = (person) => 2 * (isTurn && isVisible(person)) + Boolean(person.turns.length);
  candidates.sort((a, b) => getPriority(b) - getPriority(a));

  function createOption(name, label, person) {
    const button = createElement("button");
    button.style.setProperty("--color", person?.color ?? "var(--accent)");
    if (person) attachThumbnail(button.appendChild(createElement("canvas")), person);
    button.append(label);
    button.onclick = () => {
      dialog.close();
      onPick(name, ranges[getElement("picker-ranges").querySelector(":checked")?.value ?? 0]);
    };
    return button;
  }

  function renderOptions() {
    const query = sanitizeName(input.value);
    const foldName = (name) => normalizeName(name).toLowerCase();
    const exactMatch = preview.listPeople().find((person) => normalizeName(person.name) === normalizeName(query));
    const matches = candidates.filter((person) => foldName(person.name).includes(foldName(query)));
    const getRank = (person) => (person === exactMatch) + (foldName(person.name) === foldName(query));
    matches.sort((a, b) => getRank(b) - getRank(a));
    const isTypedNameListed = matches.length > 0 && getRank(matches[0]) > 0;
    const options = matches
      .slice(0, isRename && !query ? 0 : MAX_PICKER_OPTIONS)
      .map((person) => createOption(person.name, `${isRename ? "Merge into " : ""}${formatName(person.name)}`, person));
    const isReserved = query === pageData.offscreenName && !isTurn;
    const isNewName = query && !exactMatch && !isMerge && !isReserved;
    if (isNewName) {
      const option = createOption(query, `${isRename ? "Rename to" : "New person:"} ${formatName(query)}`);
      options.splice(isTypedNameListed && !isRename ? 1 : 0, 0, option);
    }
    optionList.replaceChildren(...options);
    getElement("picker-error").textContent = isReserved ? "That name is reserved for unassigned speech." : "";
    // The selected person's own name, or a reserved one, must not pick somebody whose name contains it.
    if (!(exactMatch || isReserved) || isTypedNameListed) highlightOption(0);
  }

  const getHighlightedOption = () => optionList.querySelector("[aria-current]");

  function highlightOption(index) {
    getHighlightedOption()?.removeAttribute("aria-current");
    const button = optionList.children[clamp(index, 0, optionList.children.length - 1)];
    button?.setAttribute("aria-current", "true");
    button?.scrollIntoView({ block: "nearest" });
  }

  let isOpeningKeyHeld = true;
  dialog.onkeydown = (event) => {
    isOpeningKeyHeld &&= event.repeat;
    if (isOpeningKeyHeld) return event.preventDefault();
    const direction = event.target === input && { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const isSubmit = event.key === "Enter" && event.target.matches("input") && !event.isComposing;
    if (direction) highlightOption([...optionList.children].indexOf(getHighlightedOption()) + direction);
    else if (isSubmit) getHighlightedOption()?.click();
    else return;
    event.preventDefault();
  };
  getElement("picker-title").textContent = title;
  Object.assign(input, { value: "", oninput: renderOptions, placeholder: isMerge ? "Search" : "Type a name" });
  dialog.showModal();
  renderOptions();
}

/** Shows radio buttons if `splitTime` is inside `interval`, and returns the interval for each button's value. */
function renderRangeOptions(interval, noun, splitTime) {
  const canSplit = interval?.start + MIN_TURN_SECONDS < splitTime && splitTime < interval.end - MIN_TURN_SECONDS;
  const timeText = formatTime(splitTime, true);
  const texts = canSplit ? [`The whole ${noun}`, `Only before ${timeText}`, `Only from ${timeText} on`] : [];
  const labels = texts.map((text, value) => {
    const label = createElement("label", ` ${text}`);
    label.prepend(Object.assign(createElement("input"), { type: "radio", name: "range", value, checked: !value }));
    return label;
  });
  getElement("picker-ranges").replaceChildren(...labels);
  if (!canSplit) return [interval];
  return [interval, { start: interval.start, end: splitTime }, { start: splitTime, end: interval.end }];
}
