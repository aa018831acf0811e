// The `asdtool export` commands that the page shows, quoted for the user's shell.

// By shell, the function that makes any text one literal argument.
const QUOTERS = {
  // Within single quotes, fish still interprets a backslash, and csh an exclamation mark.
  posix: (text) => `'${text.replace(/['\\!]/g, "'\\$&'")}'`,
  // Double quotes, so that the command stays inert if it is pasted into cmd. Typographic quotes end a string too.
  powershell: (text) => `"${text.replace(/[`$"\u201c-\u201e]/g, "`$&")}"`,
  // A percent sign can be escaped only outside quotes. A Windows path cannot contain a quote.
  cmd: (text) => text.replace(/%|[^%]+/g, (part) => (part === "%" ? "^%" : `"${part}"`)),
};

let selectedShell = navigator.platform.startsWith("Win") ? "powershell" : "posix";

const quoteArgument = (text) => (/^[\w./:-]+$/.test(text) ? text : QUOTERS[selectedShell](text));

/** Converts a URL relative to the page into a local path, or into a relative one if the page is served. */
function toLocalPath(relativeUrl) {
  const url = new URL(relativeUrl, location);
  const bytes = Uint8Array.from(unescape(url.pathname), (character) => character.charCodeAt(0));
  const path = new TextDecoder().decode(bytes);
  if (url.protocol !== "file:") return `./${path.split("/").at(-1)}`;
  return (url.host && `//${url.host}`) + path.replace(/^\/(?=[A-Za-z]:\/)/, "");
}

/** Returns the command that changes the result, and so regenerates its outputs. `options` must need no quoting. */
function buildExportCommand(options) {
  return `asdtool export ${quoteArgument(toLocalPath(pageData.resultUrl))} ${options} -f json`;
}

const buildApplyCommand = () => buildExportCommand(`--corrections ~/Downloads/${draft.savedAs}`);
const buildUndoCommand = () => buildExportCommand(`--undo ${pageData.history.length}`);
