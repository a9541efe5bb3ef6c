# Trains the bundled model from scratch, on generated formulas alone. Short formulas come first, because a model that
# can't yet find the next glyph learns little from a long one. Small tiles come first too, because they are cheaper.
model: scratch
shape:
  tile: 60
  patch: 10
  max_tiles: 12
  vision: {layers: 3, width: 96, heads: 3, mlp: 256}
  llm: {layers: 4, width: 160, heads: 5, mlp: 384}
  vocabulary: 1024
data:
  tiny: {generate: {count: 12000, min_symbols: 3, max_symbols: 8}}
  short: {generate: {count: 100000, max_symbols: 20}}
  medium: {generate: {count: 110000, min_symbols: 21, max_symbols: 60}}
  long: {generate: {count: 12000, min_symbols: 61}}
  more-short: {generate: {count: 130000, max_symbols: 20}}
  more-medium: {generate: {count: 220000, min_symbols: 21, max_symbols: 60}}
  rare-short:
    generate: &rare
      count: 160000
      max_symbols: 20
      floor: 0.002
      focus: {  # What it misreads most, without this data.
        \upsilon: 4, v: 3, \dot: 3, '\,': 3, l: 2, \operatorname: 2, \left: 2, '\\': 2, \bar: 1, \hat: 1, \mathrm: 1,
        \zeta: 1, \Xi: 1, \iota: 1, \chi: 1, \varphi: 1, I: 1, \bmod: 1, \star: 1,
      }
  rare-medium: {generate: {<<: *rare, count: 110000, min_symbols: 21, max_symbols: 60}}
validation: {generate: {count: 200, max_symbols: 40}}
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
runtime: {precision: bfloat16, compile: true}
