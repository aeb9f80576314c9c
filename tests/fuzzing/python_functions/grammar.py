"""The templates that functions are written from.

    <float>     an expression of that type; a `view` may share memory and a `fresh` does not
    <Float>     something of that kind in scope; a template that needs a missing kind is not used
    <Float1>    the same text wherever it recurs in one template, and other than `<Float2>`
    v$          a new variable, whose first letter gives its kind
    <block>     statements; those of a `<loop>` may also break and continue
    #           the size of every axis

Sums of floats, products of matrices and transcendental functions may round differently in pir.
They are `inexact` and only ever added to `total`, which nothing reads, so they decide no branch.

An assignment never copies between vectors that might overlap with different strides, because NumPy
gets that wrong: `A[1] = A[:, 2]` reads an element that it has just overwritten.
"""

KIND_OF_PREFIX = {
    "s": "Float",
    "n": "Int",
    "v": "Vector",
    "M": "Matrix",
    "e": "Element",  # a float that is only read
    "i": "Index",  # an int in range(#) that is only read
    "w": "Word",
    "c": "Counter",  # a small int that is only read
}


def _choices(text):
    """Templates, separated by ` | ` or by lines."""
    return [choice for line in text.strip().splitlines() for choice in line.strip().split(" | ")]


LEAVES = {
    "float": _choices("<Float> | <Float> | <Element> | <Vector>[<index>] | <constant> | SCALE"),
    "constant": _choices("0.0 | 0.25 | 0.5 | -0.75 | 1.0 | -1.5 | 0.3 | 2.0"),
    "int": _choices("<Int> | <Int> | <Index> | <Index> | <Counter> | <digit> | COUNT | <Tally>"),
    "digit": _choices("0 | 1 | 2 | 3"),
    "truth": _choices("True | False"),
    "word": _choices("'low' | 'high' | 'flat' | <Word>"),
    "index": _choices("<Index> | <Index> | <Index> | <Int> % # | <Counter> % # | 0 | 1 | 2"),
    "bool": _choices("""
        <Float> > <float> | <float> <= <Float> | <Vector>[<index>] < <float> | <Int> > <int>
        <Index> == <digit> | <Index> % 2 | <Counter> < 2 | <Counter> != <int> | <Element> >= 0
        <Word> == <word> | <BoolCall>
    """),
    "rare": _choices("<Float> > 1.5 | <Vector>[<index>] < -1.5 | <Int> == 3 | <bool> and <bool>"),
    "mask": _choices("<Vector> > <float> | <Vector> <= <fresh> | <Ints> % 2 == 0"),
    "indices": _choices("<Ints> % # | <Ints> % # | ORDER | [<index>, 0] + [1] * (# - 2)"),
    "view": _choices("<Vector> | <Vector> | <Vector> | <Global>"),
    "fresh": _choices("<Vector>.copy() | <Vector> * <constant> | np.zeros(#) | np.ones(#)"),
    "vector": ["<Vector>"],
    "inexact": _choices("<Vector>.sum() | <Float>"),
}

COMPOUNDS = {
    "float": _choices("""
        <float> + <float> | <float> - <float> | <float> * <float> | <float> * <constant>
        <float> / (abs(<float>) + 1) | -<float> | abs(<float>) | <float> + <int> | <int> / 4
        min(<float>, <float>) | max(<float>, <float>) | math.sqrt(math.fabs(<float>) + 1)
        <float> if <bool> else <float> | <float> or <float> | float(<int>) | float(<float>)
        <vector>[<index>] | <vector>[-1 - <index>] | <Matrix>[<index>, <index>]
        <Matrix>[<index>][<index>] | TABLE[<int> % (2 * #)] | max(<vector>) | <vector>.min()
        max(abs(e - <float>) for e in <vector>) | <List>[-1] | <List>[0] | <Pair>[0]
        <FloatCall> | <FloatCall> | <FloatCall> | <FloatCall>
        <Rows>[-1][<digit> % 2] | <Vectors>[-1][<index>] | <List>[-2:][0] | sorted(<vector>)[1]
    """),
    "int": _choices("""
        <int> + <int> | <int> - <int> | <int> * <digit> | <int> // 2 | <int> % 3 | abs(<int>)
        min(<int>, <int>) | max(<int>, <int>) | <int> if <bool> else <int> | <int> and <int>
        int(<Float>) | round(<Float>) | math.floor(<Float>) | math.ceil(<Vector>[<index>])
        <Ints>[<index>] | sum(<Ints>) | ORDER[<index>] | len(<vector>) | len(<List>) | <Pair>[1]
        <Vector>[<mask>].size | <mask>.sum() | sum(1 for e in <vector> if e > <float>)
        <IntCall> | <IntCall> | len(<Rows>) | len(<List>[1:])
    """),
    "bool": _choices("""
        <float> < <float> | <float> >= <float> | <int> == <int> | not <bool> | <bool> and <bool>
        <bool> or <bool> | <float> < <float> <= <float> | 0 <= <int> < <int> | <mask>.any()
        <mask>.all() | len(<Vector>[<mask>]) > 1 | any(e > <float> for e in <vector>)
        all(e < <float> for e in <vector>) | any([<bool>, <bool>]) | all((<bool>, <bool>))
        any(<mask>) | all(<mask>) | all(e > <float> for e in <List>) | <BoolCall>
        <word> != <word> | <word> in ('low', 'flat') | (<int>, <float>) < (<int>, <float>)
    """),
    "word": ["<word> if <bool> else <word>"],
    "mask": _choices("<vector> < <float> | <mask> & <mask> | ~<mask>"),
    "view": _choices("""
        <view>[::-1] | <view>[:] | <view>.reshape(1, #)[0] | <Matrix>[<index>] | <Matrix>[<index>]
        <Matrix>[:, <index>] | <Matrix>.T[<index>] | <Matrix>.ravel()[1 : # + 1]
        <Matrix>.reshape(-1)[:: # + 1] | <VectorCall> | <VectorCall>
    """),
    "fresh": _choices("""
        <vector> + <vector> | <vector> - <float> | <vector> * <float> | <vector> * WEIGHTS
        <vector> / (abs(<vector>) + 1) | np.sqrt(abs(<vector>) + 1) | np.maximum(<vector>, <float>)
        np.where(<mask>, <vector>, <float>) | <vector>[<indices>] | TABLE[<Ints> % (2 * #)]
        <vector>.copy() | <Ints> * 0.5 | np.array([<float>, <float>] + [0.5] * (# - 2))
        np.array([e * <float> for e in <vector>]) | np.array([<Vector>[j] + j for j in range(#)])
    """),
    "vector": _choices("<view> | <fresh>"),
    "inexact": _choices("""
        <float> | <float> | np.sum(<vector>) | sum(<vector>) | <vector> @ <vector> | sum(<List>)
        (<Matrix> @ <vector>)[<index>] | <Matrix>.mean() | math.exp(-abs(<float>))
        math.sin(<Float>) | math.log(abs(<float>) + 1) | np.tanh(<vector>).sum()
        <vector>[: <index>].sum() | <vector>[<index1> : <index1> + 2].sum()
        <Vector>[<mask>].sum() | sum(e * e for e in <vector>) | np.array(<List>).sum()
        np.array([<float>, <float>]).sum() | sum([e for e in <vector> if e > <float>])
    """),
}


def _loops(*headers):
    """Each loop, and one time in four with an `else`."""
    return [
        f"{head}\n <loop>{end}" for head in headers for end in ["", "", "", "\nelse:\n <block>"]
    ]


# How a function that returns only constants begins.
SEARCHES = [
    "for e$ in <vector>:\n if e$ > <float>:\n  return <Result>",
    "for i$ in range(<index>):\n if x[i$] < <float>:\n  return <Result>\n <loop>",
    "c$ = 0\nwhile c$ < 3:\n c$ += 1\n <loop>\n if <bool>:\n  return <Result>",
]

# One space indents a line. Each function is written from a random subset of these groups.
STATEMENTS = {
    "numbers": _choices("""
        <Float> = <float> | <Float> += <float> | <Float> -= <float> | <Float> *= <constant>
        <Float> /= 2 | <Int> = <int> | <Int> += <int> | <Int> //= 2 | s$ = <float> | n$ = <int>
        <Float1>, <Float2> = <Float2>, <float> | <Total> += <inexact> | <Total> -= <inexact>
    """),
    "arrays": _choices("""
        v$ = <fresh> | <Vector> = <fresh> | <Vector1> = <Vector1> + <vector> | <Vector> += <vector>
        <Vector> *= <float> | M$ = np.zeros((#, #)) | M$ = np.array([<vector>] * #)
        <Matrix1> = <Matrix1> * 0.5 | <Matrix> -= <vector> | <Total> += <inexact>
    """),
    "items": _choices("""
        <view>[<index>] = <float> | <view>[<index>] += <float> | <view>[-1] *= <float>
        <Matrix>[<index>, <index>] = <float> | <Matrix>[<index>][<index>] -= <float>
        <Matrix>[<index>] = <fresh> | <Matrix>[:, <index>] += <vector> | <Ints>[<index>] = <int>
        <Ints> += <digit> | <Vector1>[0], <Vector1>[<index1>] = <Vector1>[<index1>], <Vector1>[0]
    """),
    "slices": _choices("""
        <view>[:] = <fresh> | <view>[::2] = <float> | <view>[1:] -= <vector>[:-1]
        <Vector1>[1:] = <Vector1>[:-1] | <Vector1>[1:] += <Vector1>[:-1] | <Matrix1> += <Matrix1>.T
        <Vector1>[:] = <Vector1>[::-1] | <Matrix>[1:, :2] = <Matrix>[:-1, -2:]
        <view>[: <index>] = <float> | <Vector>[: <index1>] += <Vector>[: <index1>]
        <view>[<index1> : <index1> + 2] *= <float> | <view>[<index> :] -= <float>
        <Vector>[<index1> : <index1> + 2] = <fresh>[<index1> : <index1> + 2]
        <Matrix1>[<index>] = <Matrix1>[<index>]
    """),
    "scatters": _choices("""
        <view>[<mask>] = <float> | <view>[<mask>] += <float> | <view>[[0, 2]] = <float>
        <Vector>[<mask1>] = <Vector>[<mask1>] | <view>[<indices>] = <fresh>
        <view>[<indices>] += <vector> | np.add.at(<view>, <indices>, <vector>)
        np.add(<vector>, <vector>, out=<view>) | v$ = np.multiply(<vector>, <float>, out=<view>)
        <view>.fill(<float>)
    """),
    "views": _choices("""
        v$ = <view> | v$ = <Vector>[::-1] | v$ = <Matrix>[<index>] | v$ = <Matrix>[:, <index>]
        M$ = <Matrix>.T | M$ = <Matrix>[::-1] | M$ = <Matrix>.copy()
    """),
    "aliases": _choices("""
        v$ = <Vector> | <Vector1> = <Vector2> | <Vector1>, <Vector2> = <Vector2>, <Vector1>
        <Vector1>, <Vector2> = <Vector2>, <Vector1> | <Matrix1>, <Matrix2> = <Matrix2>, <Matrix1>
        v$ = <Vector1> if <bool> else <Vector2> | <Vector> = <view>
        <Vector1> += <float>; <Vector1> = <Vector1> * 0.5
    """),
    "calls": _choices("<FloatCall> | <Float> += <FloatCall> | <VectorCall> | v$ = <VectorCall>"),
    "containers": _choices("""
        <List>.append(<float>) | <List>.append(<float>) | <Float> = <List>[-1]
        <Pair> = <float>, <int> | <Float>, <Int> = <Pair> | <Pair1> = <Pair1>[0] + <float>, <int>
        <List>[-1] = <float> | <Rows>.append([<float>, <float>]) | <Rows>[-1][0] += <float>
        <Rows>.append([e * <float> for e in <vector>][:2]) | <Vectors>.append(<fresh>)
        <Vectors>[-1][<index>] = <float> | <Vectors>[0] += <vector>
    """),
    "words": _choices("w$ = <word> | w$ = <word> if <bool> else <word> | <Word> = <word>"),
    "globals": _choices("<Tally> += 1 | <Tally> = <int> % 5 | <Log>.append(<float>)"),
    "errors": [
        "assert not <rare>",
        'assert not <rare>, "failed"',
        'if <rare>:\n raise ValueError("too large")',
        'if <rare>:\n raise RuntimeError(f"stopped at {<int>}")',
    ],
    # `z` hides the sign of a zero, which NumPy's `maximum` and `min` leave open.
    "prints": _choices(
        'print("reached") | print(f"{<float>:z.3f} at {<int>}") | print("n", <int>) | print(<word>)'
    ),
    "returns": ["if <rare>:\n return <Result>", "if <bool>:\n <block>\n return <Result>"],
    "matches": [
        "match <int>:\n case 0:\n  <block>\n case 1 | 2:\n  <block>",
        "match <int> % 3:\n case 1 if <bool>:\n  <block>\n case _:\n  <block>",
        "match <word>:\n case 'low':\n  <block>\n case 'high':\n  <block>",
    ],
    "jumps": [
        "if <bool>:\n <Jump>",
        "if <bool>:\n <block>\n <Jump>",
        "if <bool>:\n <block>\nelse:\n <Jump>",
    ],
    "branches": [
        "if <bool>:\n <block>",
        "if <bool>:\n <block>\nelse:\n <block>",
        "if <bool>:\n <block>\nelif <bool>:\n <block>\nelse:\n <block>",
        "if <bool>:\n s$ = <float>\nelse:\n <block>\n s$ = <float>\n<Float> += s$",
    ],
    "ranges": _loops(
        *_choices("""
            for i$ in range(#): | for i$ in range(1, #): | for i$ in range(# - 1, -1, -1):
            for i$ in range(<index>): | for i$ in range(<Index> + 1, #): | for c$ in range(<digit>):
            for c$ in range(<Counter>): | for c$ in range(<int> % 5, 0, -2):
            for i$ in reversed(range(#)): | for i$ in range(len(<Vector>)):
        """)
    ),
    "iterators": _loops(
        *_choices("""
            for e$ in <vector>: | for v$ in <Matrix>: | for i$, e$ in enumerate(<vector>):
            for i$, v$ in enumerate(<Matrix>): | for e$, ee$ in zip(<vector>, <vector>[1:]):
            for v$, e$ in zip(<Matrix>, <vector>): | for e$ in reversed(<vector>):
            for i$ in <indices>: | for e$ in [<float>, <float>]: | for e$ in list(<List>):
            for v$ in [<Vector1>, <Vector2>]:
        """)
    ),
    "whiles": _loops(
        "c$ = 0\nwhile c$ < 4 and <bool>:\n c$ += 1",
        "c$ = <int> % 4\nwhile c$:\n c$ -= 1",
        "c$ = 0\nwhile c$ < 4 and abs(<Float1>) > 0.3:\n c$ += 1\n <Float1> *= 0.5",
        "c$ = 0\nwhile True:\n c$ += 1\n if c$ > 3 or <rare>:\n  break",
    ),
}
