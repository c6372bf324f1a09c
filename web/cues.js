// Words to subtitle cues. It is the server's asr/output/cues.py at its defaults, which has the reasons,
// and a test holds the two to the same result.

const [LINE_WIDTH, LINE_COUNT] = [42, 2];
const [SHORTEST, LONGEST, CHARACTERS_PER_SECOND] = [1, 7, 20];
const [SLACK, FLICKER, PAUSE, PASSAGE_PAUSE] = [0.5, 0.5, 1, 3]; // seconds
const [PASSAGE_WORDS, MAX_WORDS] = [100, 400];
const COST = { phrase: 3, clause: 1, shortWord: 5, abbreviation: 50, haste: 4, loneWord: 5 };
const SENTENCE_END = /[.?!…。？！؟।]["'”’»)\]」』]*$/u;
const CLAUSE_END = /[,;:，、；：،]["'”’»)\]」』]*$/u;
const TITLE = "Mr|Mrs|Ms|Dr|St|Prof|Sr|Sra|Mme|Mlle|Gen|Gov|Sen|Rep|Rev|Capt|Col|Lt|Sgt|Mt|vs";
const ABBREVIATION = new RegExp(`^["'“‘«([]*((${TITLE}|[A-HJ-Z])\\.|(\\p{L}\\.){2,})$`, "u");
const WIDE = /[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{sc=Hangul}\uff01-\uff60]/gu;

/** Each is `{start, end, lines, speaker}`, in milliseconds, in order and apart. If they are `named`,
 * a speaker's first cue opens with the name. */
export function cuesOf(words, { named = false } = {}) {
  const passages = [];
  for (const word of words.filter(({ text }) => text.trim())) {
    if (!passages.length || endsPassage(passages.at(-1), word)) passages.push([]);
    passages.at(-1).push(word);
  }
  let written = 0;
  return passages.flatMap((passage, index) => {
    const until = passages[index + 1]?.[0].start ?? Infinity;
    const { speaker } = passage[0];
    const name = named && speaker && speaker !== passages[index - 1]?.[0].speaker ? `${speaker}: ` : "";
    return timed(grouped(passage, until, name), written / 1000, until, name).map((cue) => {
      const start = Math.max(Math.round(1000 * cue.start), written);
      written = Math.max(Math.round(1000 * cue.end), start + 1);
      return { start, end: written, lines: cue.lines, speaker };
    });
  });
}

function endsPassage(passage, word) {
  const enough = endsSentence(passage.at(-1), word) ? PASSAGE_WORDS : MAX_WORDS;
  const isOver = word.start - passage.at(-1).end >= PASSAGE_PAUSE || passage.length >= enough;
  return isOver || word.speaker !== passage[0].speaker;
}

function withName([first, ...rest], name) {
  return [{ ...first, text: name + first.text.trimStart() }, ...rest];
}

function timed(groups, after, until, name) {
  const needs = groups.map((group) => readingTime(columns(group)));
  const [starts, latest] = [[until], [until]];
  for (let index = groups.length - 1; index >= 0; index--) {
    const { start } = groups[index][0];
    starts.unshift(Math.max(start - SLACK, Math.min(start, starts[0] - needs[index])));
    const own = Math.min(needs[index], (groups[index + 1]?.[0].start ?? until) - start);
    latest.unshift(Math.min(start + SLACK, latest[0] - own));
  }
  return groups.map((group, index) => {
    const [start, due] = [Math.max(starts[index], after), starts[index + 1]];
    let end = Math.max(start + needs[index], Math.min(group.at(-1).end, due));
    if (end < due && due < end + FLICKER) end = due;
    after = Math.max(start, Math.min(end, latest[index + 1], start + LONGEST));
    return { start, end: after, lines: lines(withName(group, index ? "" : name)) };
  });
}

/** The division whose breaks and haste cost least in all. */
function grouped(words, until, name) {
  const [costs, ends] = [[...words.map(() => Infinity), 0], []];
  for (let first = words.length - 1; first >= 0; first--) {
    let [within, sentences] = [0, 0];
    const furthest = first + fitting(withName(words.slice(first), first ? "" : name), LINE_COUNT);
    for (let end = first + 1; end <= furthest; end++) {
      const [last, following] = [words[end - 1], words[end]];
      if (end > first + 1 && last.end - words[first].start > LONGEST) break;
      const width = columns(words.slice(first, end));
      const seconds = (following?.start ?? until) - words[first].start;
      const haste = COST.haste * Math.max(0, readingTime(width) - seconds);
      const emptiness = (1 - Math.min(1, width / LINE_WIDTH / LINE_COUNT)) ** 2 / 2;
      const parting = following ? breakCost(last, following) : 0;
      const shared = sentences * (parting ? COST.phrase : COST.clause);
      const lone = end === first + 1 ? COST.loneWord : 0;
      const cost = parting + shared + within + haste + emptiness + lone + costs[end];
      if (cost < costs[first]) [costs[first], ends[first]] = [cost, end];
      if (!parting) sentences += 1;
      const pause = following ? following.start - last.end : 0;
      if (pause >= PAUSE) within += COST.phrase * pause;
    }
  }
  const groups = [];
  for (let at = 0; at < words.length; at = ends[at]) groups.push(words.slice(at, ends[at]));
  return groups;
}

function lines(words) {
  let [best, least] = [[words], Infinity];
  const longest = fitting(words, 1);
  for (let cut = 1; cut <= longest && longest < words.length; cut++) {
    const pair = [words.slice(0, cut), words.slice(cut)];
    const unevenness = Math.abs(columns(pair[0]) - columns(words) / 2) / 4;
    const cost = breakCost(words[cut - 1], words[cut]) + unevenness;
    if (cost < least && fitting(pair[1], 1) === pair[1].length) [best, least] = [pair, cost];
  }
  return best.map(line);
}

/** How many of the first words fit in so many lines. */
function fitting(words, count) {
  for (let first = 0, index = 1; index < words.length; index++) {
    if (columns(words.slice(first, index + 1)) <= LINE_WIDTH) continue;
    if (!--count) return index;
    first = index;
  }
  return words.length;
}

function breakCost(word, following) {
  const text = word.text.trim();
  if (endsSentence(word, following)) return 0;
  if (ABBREVIATION.test(text)) return COST.abbreviation;
  if (CLAUSE_END.test(text) || following.start - word.end >= PAUSE / 2) return COST.clause;
  const isShort = text.length <= 3 && /\p{Ll}/u.test(text) && !/\p{Lu}/u.test(text);
  return isShort ? COST.shortWord : COST.phrase;
}

function endsSentence(word, following) {
  const goesOn = ABBREVIATION.test(word.text.trim()) || /^\s*\p{Ll}/u.test(following.text);
  return SENTENCE_END.test(word.text.trim()) && !goesOn;
}

function readingTime(width) {
  return Math.min(Math.max(width / CHARACTERS_PER_SECOND, SHORTEST), LONGEST);
}

function line(words) {
  const text = words.map((word) => word.text).join("");
  return text.trim().replace(/\s+/g, " ");
}

function columns(words) {
  return line(words).replace(WIDE, "..").length;
}
