// The library words its advice in the commands' flags. The page names its own controls instead.

const REWORDINGS = [
  [/choose one with --series/, "type the number of one under “DICOM series”, and press “Segment”"],
  [/(for MRI |for other parts )?try --model ([\w-]+(?: or [\w-]+)*)/g, "$1choose $2 under “Model”"],
  [/--model ([\w-]+)/g, "$1 under “Model”"],
  [/; --engine (\w+) (?=looks|is )/g, "; $1, under “Engine”, "],
  [/(?:pass|use) --engine (\w+)/g, "choose $1 under “Engine”"],
  [/--engine (\w+)/g, "the engine $1"],
  [/(check (?:it|them)) with --preview/, "$1 in the viewer"],
  [/pick a neutral one with --reference SECONDS or --reference auto/, "give a neutral one's time under “Neutral face at”"],
  [/if there is one, give its box: --face [A-Z,]+/, "try a picture in which it is larger, or seen from the front"],
  [/if there is one, give its box: --driving-face [A-Z,]+/, "try a clip in which it is larger, or seen from the front"],
  [/ \(see --face\)/, "; choose another under “Portrait”"],
  [/--idle/g, "“Idle”"],
  [/; see --max-size/, "; choose a smaller one under “Size”"],
  [/, or pass its folder as --weights.*/, ""],
];

/** A flag's field has the same name, and is called by its label, less any unit. */
function fieldFor(flag) {
  const field = document.querySelector(`form [name="${flag.slice(2).replaceAll("-", "_")}"]`);
  return field && field.type !== "checkbox" ? `“${field.labels[0].firstChild.textContent.split(",")[0].trim()}”` : flag;
}

export function inPageWords(message) {
  const reworded = REWORDINGS.reduce((text, [flags, words]) => text.replace(flags, words), message);
  return reworded.replace(/(?<=^|[ (])--[a-z-]+/g, fieldFor);
}
