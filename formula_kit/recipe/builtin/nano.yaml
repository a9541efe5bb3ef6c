# Trains the bundled model from scratch. Short formulas come first, because a model that can't yet find the next glyph
# learns little from a long one. Small tiles come first too, because they are cheaper. Real formulas and other styles
# come last. `python -m benchmarks.nano_data` writes arxiv.txt and validation.txt.
model: scratch
shape:
  tile: 60
  patch: 10
  max_tiles: 12
  vision: {layers: 3, width: 96, heads: 3, mlp: 256}
  llm: {layers: 4, width: 160, heads: 5, mlp: 384}
  vocabulary: 1024
data:
  tiny: {generate: {table: 0, count: 12000, min_symbols: 3, max_symbols: 8}}
  short: {generate: {table: 0, count: 100000, max_symbols: 20}}
  medium: {generate: {table: 0, count: 110000, min_symbols: 21, max_symbols: 60}}
  long: {generate: {table: 0, count: 12000, min_symbols: 61}}
  more-short: {generate: {table: 0, count: 130000, max_symbols: 20}}
  more-medium: {generate: {table: 0, count: 220000, min_symbols: 21, max_symbols: 60}}
  rare-short:
    generate: &rare
      table: 0
      count: 160000
      max_symbols: 20
      floor: 0.002
      focus: {  # What it misreads most, without this data.
        \upsilon: 4, v: 3, \dot: 3, '\,': 3, l: 2, \operatorname: 2, \left: 2, '\\': 2, \bar: 1, \hat: 1, \mathrm: 1,
        \zeta: 1, \Xi: 1, \iota: 1, \chi: 1, \varphi: 1, I: 1, \bmod: 1, \star: 1,
      }
  rare-medium: {generate: {<<: *rare, count: 110000, min_symbols: 21, max_symbols: 60}}
  real: {path: arxiv.txt}
  like-real: {generate: {count: 36000, like: real}}
  more-like-real: {generate: {count: 24000, like: real}}
  like-varied: {generate: {count: 48000, like: real, style: varied}}
  table: {generate: {count: 24000, table: 0.45, floor: 0.002}}
  table-short: {generate: {count: 14000, table: 0.45, max_symbols: 20}}
  table-varied: {generate: {count: 26000, table: 0.7, max_symbols: 40, style: varied}}
  plain-short: {generate: {count: 30000, table: 0, max_symbols: 20, floor: 0.002}}
  spaced:
    generate:
      count: 30000
      like: real
      focus: {  # Half of its errors on real formulas are in these.
        '\,': 2, '\;': 3, '\ ': 3, '\!': 2, \quad: 2, \qquad: 2, \left: 1, \Big: 1, \mathbf: 1, \mathrm: 1,
      }
validation: {path: validation.txt}
degradation: {clean_share: 0.4, composite_share: 0.3}
passes:
  - &whole
    name: tiny
    data: [tiny]
    steps: 700
    degrade: false
    parts: [llm, projector, vision]
    method: full
    optimizer: muon
    learning_rate: 3.0e-3
    weight_decay: 0.05
    batch_size: 32
    warmup: 0.02
    decay: 0
    schedule: linear
  - {<<: *whole, name: short, data: [short], steps: 2500}
  - {<<: *whole, name: mixed, data: [short, medium], steps: 3000, batch_size: 48, degrade: true}
  - <<: *whole
    name: anneal
    data: [short, medium, long]
    steps: 4400
    batch_size: 48
    degrade: true
    learning_rate: 1.5e-3
    decay: 1
  - &late
    <<: *whole
    name: steady
    data: [short, medium]
    steps: 2000
    batch_size: 64
    degrade: {clean_share: 0.75, composite_share: 0.1}
    learning_rate: 8.0e-4
  - {<<: *late, name: polish, data: [short, medium, long, more-short, more-medium], steps: 8400, decay: 1}
  - &large
    <<: *late
    name: enlarge
    tile: 80
    data: [short, medium, more-short, more-medium]
    steps: 1200
    degrade: {clean_share: 0.85, composite_share: 0.1}
    learning_rate: 1.5e-3
  - <<: *large
    name: sharpen
    tile: null
    data: [short, medium, long, more-short, more-medium, rare-short, rare-medium]
    steps: 6400
    batch_size: 96
    learning_rate: 1.2e-3
    warmup: 0
    decay: 0.8
  - &papers
    <<: *whole
    name: papers
    data: [real, like-real]
    steps: 1300
    degrade: {clean_share: 0.75, composite_share: 0.1}
    learning_rate: 1.2e-3
  - <<: *papers
    name: styles
    data: [real, real, real, like-real, more-like-real, like-varied, table, table-short, table-varied]
    steps: 2700
    batch_size: 48
    degrade: {clean_share: 0.7, composite_share: 0.1}
    warmup: 0.005
    decay: 0.7
  - <<: *papers
    name: settle
    data: [real, real, real, plain-short, plain-short, table, like-varied, more-like-real]
    steps: 900
    batch_size: 48
    degrade: {clean_share: 0.7, composite_share: 0.1}
    learning_rate: 4.0e-4
    warmup: 0.03
    decay: 1
  - <<: *papers
    name: spaces
    data: [real, real, real, spaced, spaced, plain-short, plain-short, table-short, table, table-varied, like-varied,
      more-like-real]
    steps: 5400
    batch_size: 48
    sort_window: 48
    degrade: {clean_share: 0.7, composite_share: 0.1}
    learning_rate: 9.0e-4
    warmup: 0.01
    decay: 1
runtime: {precision: bfloat16, compile: true}
