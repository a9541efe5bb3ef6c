# The competition, rehearsed on a small pretrained model that anyone can download. Give it about 3,300 real formulas,
# one a line, such as a part of im2latex-100k's. They are rendered as the organisers' are, and a tenth is held out:
#   formula-kit run granite --set data.real.path=formulas.txt
model: ibm-granite/granite-docling-258M
max_tiles: 1  # A third of the time a sample, which is enough to learn how the labels are written.
data:
  real: {path: formulas.txt}
  synthetic: {generate: {like: real, count: 3000}}
holdout: 0.1
degradation: {operations: 2, magnitude: 0.5}
passes:  # Sized for a CPU. On a GPU, raise the count and the epochs.
  - &lora {name: llm, parts: [llm], rank: 32, alpha: 64, learning_rate: 5.0e-4, epochs: 0.7, batch_size: 8, schedule: linear}
  - {<<: *lora, name: projector, parts: [projector], learning_rate: 2.0e-4, epochs: 0.06}
  - {<<: *lora, name: vision, parts: [vision], learning_rate: 1.0e-4, epochs: 0.08}
  # A line of text is now 1,024 px wide, not 512.
  - {<<: *lora, name: llm-projector, parts: [llm, projector], learning_rate: 2.0e-4, epochs: 0.24, max_tiles: 4}
