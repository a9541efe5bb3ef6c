# Trains the bundled matcher, which is kept beside nano's weights and must be trained again whenever they change.
# `python -m benchmarks.nano_data` writes arxiv.txt. The formulas are new to nano, so it errs on them as it will in use.
model: nano
data:
  real: {path: arxiv.txt}
  like-real: {generate: {count: 20000, like: real, style: varied}}
  table: {generate: {count: 5000, table: 0.45, max_symbols: 40, style: varied}}
validation: {generate: {count: 100, table: 0.45, max_symbols: 40, style: varied}}
audit: false
degradation: {magnitude: 0.7, clean_share: 0.4, composite_share: 1}
passes:
  - {name: matcher, kind: matcher, data: [like-real, table]}
runtime: {precision: bfloat16}
