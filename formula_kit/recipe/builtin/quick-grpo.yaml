# GRPO in miniature. The bundled model meets screenshots of a school's worksheets, in smaller type than it has ever
# seen. It knows every symbol, so it is often right, but it guesses as if it were reading research papers.
model: nano
data:
  worksheets:
    generate:
      count: 6000
      max_symbols: 16
      style: paper,sans,72dpi
      like:  # Model-written.
        - '3x+5=2x-7'
        - '4(x-2)=3x+10'
        - 'y=2x^2-6x+1'
        - 'x^2-9=(x+3)(x-3)'
        - '7a-4b=15'
        - '2(a+b)-3a=8'
        - '(2x+1)^2=49'
        - 'y=\frac{3}{4}x-6'
        - '\frac{x}{5}+2=9'
        - '\frac{2}{3}+\frac{1}{6}=\frac{5}{6}'
        - '\frac{x+4}{2}=\frac{7}{8}'
        - '\sqrt{x+16}=5'
        - '\sqrt{81}-\sqrt{25}=4'
        - '18\times 4=72'
        - '56\div 8+30=37'
        - '125-68=57'
        - '6\times(9+3)=72'
        - '5x-1<3x+9'
        - '2y+7>19'
        - 'a^2+b^2=100'
        - 'x^3-8y=0'
        - 'b=6a^2-40'
holdout: 0.05
passes:
  - name: grpo
    kind: grpo
    parts: [llm, projector, vision]
    learning_rate: 3.0e-4
    steps: 60
