# The competition, rehearsed on a small pretrained model that anyone can download. Give it about 3,300 real formulas,
# one a line, such as a part of im2latex-100k's. They are rendered as the organisers' are, and a tenth is held out:
#   formula-kit run granite --set data.real.path=formulas.txt
model: ibm-granite/granite-docling-258M
max_tiles: 4  # A line of text is then 1,024 px wide. With 1 it trains faster, and misreads nearly twice as many tokens.
data:
  real: {path: formulas.txt}
  synthetic: {generate: {like: real, count: 24000}}
holdout: 0.1
degradation: {operations: 2, magnitude: 0.5}
passes:
  - &lora
    name: llm
    parts: [llm]
    data: [real, real, real, synthetic]
    rank: 64
    alpha: 128
    learning_rate: 5.0e-4
    steps: 400
    batch_size: 32
    sort_window: 2
    schedule: linear
  - {<<: *lora, name: projector, parts: [projector], learning_rate: 2.0e-4, steps: 60}
  - {<<: *lora, name: vision, parts: [vision], learning_rate: 2.0e-4, steps: 400}
  - {<<: *lora, name: llm-projector, parts: [llm, projector], learning_rate: 3.0e-4, steps: 600}
