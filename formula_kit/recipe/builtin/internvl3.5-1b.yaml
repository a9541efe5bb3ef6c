# The competition: four stacked LoRA passes on InternVL3.5-1B. It needs a GPU and the organisers' data:
#   formula-kit run internvl3.5-1b --set data.organisers.path=train_mini.jsonl
model: OpenGVLab/InternVL3_5-1B-HF
max_tiles: 12  # As the hosted evaluator does. The dry run shows what fewer, or `auto`, would save.
data:
  organisers: {path: train_mini.jsonl}
  synthetic: {generate: {like: organisers, count: 90000}}  # On nano, the score rose with every count up to this.
holdout: 0.1
degradation: {operations: 2, magnitude: 0.5}
passes:  # Together they take one epoch.
  - {name: llm, parts: [llm], rank: 32, alpha: 64, learning_rate: 1.0e-4, epochs: 0.2}
  - {name: projector, parts: [projector], rank: 32, alpha: 64, learning_rate: 1.0e-4, epochs: 0.2}
  - {name: vision, parts: [vision], rank: 32, alpha: 64, learning_rate: 5.0e-5, epochs: 0.2}
  - {name: llm-projector, parts: [llm, projector], rank: 32, alpha: 64, learning_rate: 1.0e-4, epochs: 0.4}
  # GRPO is off, because it gained nothing on real formulas once supervised training had levelled off.
  # - {name: grpo, kind: grpo, parts: [llm, projector], learning_rate: 2.0e-5, steps: 200, batch_size: 8}
