"""Texts for training the tiny tokenizers, for checking them, and for prompts."""

STORY = (
    "The ferry left the harbour at 6:45, and the pilot didn't look back. Eight sockets hummed below deck, "
    "each minding its own 128 gigabytes, while the cook counted 1024 onions and 365 loaves. "
    '"We\'ll be there by noon," she said, though nobody had asked where there was.\n\n'
)

SAMPLES = [
    "Hello world",
    " leading space, trailing space ",
    "I'm sure they'll say it's OK, but WE'VE heard that, HAVEN'T we? 'sam 'Tis",
    "1 12 123 1234 12345678 3.14159 1,000,000 -7e10 0x1F ٣٤٥ ⅧⅨ ²³ 2026-12-25",
    "a  b   c    d\te\t\tf \n g\n\n\nh \r\n\r\n  i   ",
    "   ",
    "\n",
    "no\u00a0break\u2003em\u3000wide\u2028line\u0085next \u180e\u180e x\u200bzero\x0b\x0c\x1c\x1c end",
    "Größenwahn, déjà vu, İstanbul, ĳs, Ångström, naïve façade",
    "de\u0301ja\u0300 vu, A\u030angstro\u0308m, \u1112\u1161\u11ab\u1100\u1173\u11af",
    "Паром вышел из гавани. Το πλοίο έφυγε. العبارة غادرت الميناء. המעבורת יצאה",
    "渡轮离开了港口。フェリーは港を出た。배가 항구를 떠났다. नौका बंदरगाह से निकली เรือออกจากท่า",
    "🚢⚓ 👩‍👩‍👧 🇮🇸 ✓ → ∑x² ≤ ∞ 𝔘𝔫𝔦",
    'def turn(x: int) -> str:\n    if x >= 10:\n        return f"{x!r}\\n"  # ten\n\n\treturn None\n',
    "for (size_t i = 0; i < n; ++i) {\n  sum[i] += a->b[i] * 2.0f;\n}\n\n// end;;\n\n\n",
    '{"port": "Brest", "days": [1, 22, 333], "path": "C:\\\\tides\\new"} <b>&amp;</b> http://a.example/?q=1',
    "aaaaaaaaaaaaaaaaaaaaaaa ======================= ....... lighthouse lighthouses",
    STORY,
]

SAMPLES_WITH_SPECIAL_TOKENS = [
    "<|im_start|>user\nTide? <think> <|im_end|>\n<|im_start|>assistant\n<think>",
    "<|im_start<|im_end|><|im_end|>|> <thin<think>k>",
]

# For the patterns that tell scripts and cases apart.
SCRIPT_SAMPLES = [
    "camelCaseName HTTPServer parseXMLFile ǅungla iPhone's McDONALD'S they'Re",
    "港口。「港口」、渡轮abc渡轮ABC渡轮123々〆〇ー・フェリー・みなと港龥龦㐀𠀀港",
    "x.append(y) #include <vector> _private -flag $HOME \\n @name .é ~/.config",
    "a\u0301B\u0301c \u0301\u0301x ʰAʰ नौकाA €5 ©2026 a\x01b\x01\x01 +\r\n\n=\n",
]

GEMMA_SAMPLES = [
    "a" + "\n" * 23 + "b\n\n \n▁c ▁ d",
    "<s>struck</s> <0x41> 渡🚢",
    '<|turn>model\n<|channel>thought\n<channel|><|tool_call>call:tide{port:<|"|>Brest<|"|>}<tool_call|>',
    "<|tool_response> 4 m <tool_response|> <turn|>\n<eos>",
]

SHORT_PROMPT = STORY + SAMPLES[13]
# Long enough for attention's 16 lanes of 64 positions to wrap around.
LONG_PROMPT = "".join(f"Day {day}. {STORY}" for day in range(1, 13))
