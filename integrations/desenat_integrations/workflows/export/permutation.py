"""The rows that `sampling="random"` reads, in ONNX operators, for any number of points.

They are the start of `numpy.random.default_rng(0).permutation(N)`: a Fisher-Yates shuffle, which draws from
PCG64 by rejection. A loop over the points would take seconds, so each step works on whole arrays.
"""

from typing import Any

import numpy as np
from onnxscript import opset18 as op
from onnxscript import script

from desenat_integrations.workflows.export.searches import Integers, constant

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_WORD = 2**32
_DOUBLINGS = 32


def random_rows(scans: Any, wanted: int) -> Any:
    """`(wanted,)` rows of `(B, N, C)` scans, as `ReadOptions.rows` gives them."""
    # An empty scan then fails where its rows are read, and not in a division by zero.
    size = op.Max(op.Gather(op.Shape(scans), constant(1)), constant(1))
    places = op.Range(constant(0), constant(wanted), constant(1))
    # A draw is accepted more often than not, and a state gives two.
    draws = _draws(_states(op.Add(size, constant(64)), *map(constant, _jumps())))
    partners = _partners(draws, size, constant(np.zeros(0, np.int64)))
    rows = _first_rows(op.Slice(partners, *map(constant, ([-1], [-(2**62)], [0], [-1]))), size, wanted)
    return op.Where(op.Equal(size, constant(wanted)), places, op.Gather(rows, op.Mod(places, size)))


def _jumps() -> tuple[np.ndarray, ...]:
    """The first state as four words, and the linear maps that advance states by 1, 2, 4, ... steps.

    A map multiplies the words' 16-bit halves, so that no sum overflows.
    """

    def words(number: int) -> list[int]:
        return [(number >> 32 * place) % _WORD for place in range(4)]

    seeded = np.random.PCG64(0).state["state"]
    factor, term, factors, terms = _MULTIPLIER, seeded["inc"], [], []
    first = words(seeded["state"] * factor + term)
    for _ in range(_DOUBLINGS):
        factors.append([words(factor << 32 * place + half) for half in (0, 16) for place in range(4)])
        terms.append(words(term))
        factor, term = factor * factor % _WORD**4, (factor + 1) * term % _WORD**4
    return np.array([first]), np.array(factors), np.array(terms), np.eye(4, k=1, dtype=np.int64)


@script(default_opset=op)
def _states(
    count: Integers, first: Integers, factors: Integers, terms: Integers, carry: Integers
) -> Integers:
    """At least `count` successive states, as `(T, 4)` words."""
    states = op.Identity(first)
    doubling = op.Constant(value_int=0)
    held = op.Constant(value_int=1)
    more = held < count
    while more:
        part = op.Slice(states, [0], op.Unsqueeze(count - held, [0]))
        halves = op.Concat(op.BitwiseAnd(part, 65535), part / 65536, axis=1)
        sums = op.MatMul(halves, op.Gather(factors, doubling)) + op.Gather(terms, doubling)
        for _ in range(3):
            sums = op.BitwiseAnd(sums, 4294967295) + op.MatMul(sums / 4294967296, carry)
        states = op.Concat(states, op.BitwiseAnd(sums, 4294967295), axis=0)
        doubling = doubling + 1
        held = held * 2
        more = held < count
    return states


def _draws(states: Any) -> Any:
    """Two 32-bit draws from each state: its halves, xored, and rotated by its top six bits."""
    low, high = op.Split(states, axis=1, num_outputs=2)
    pair = op.BitwiseXor(low, high)
    swapped = op.Gather(pair, constant([1, 0]), axis=1)
    turn = op.Div(op.Gather(high, constant([1]), axis=1), constant(2**26))
    far, power = op.GreaterOrEqual(turn, constant(32)), op.Gather(constant(2 ** (np.arange(64) % 32)), turn)
    own, other = op.Where(far, swapped, pair), op.Where(far, pair, swapped)
    rotated = op.Add(op.Div(own, power), op.Mul(op.Mod(other, power), op.Div(constant(_WORD), power)))
    return op.Reshape(rotated, constant([-1]))


@script(default_opset=op)
def _partners(draws: Integers, size: Integers, none: Integers) -> Integers:
    """The place that each place swaps with, from N - 1 down to 0.

    Place i takes the next draw whose low bits are at most i. Which place a draw meets depends on the draws
    accepted before it, so the places that share a number of bits are guessed together until nothing changes.
    """
    partners = op.Identity(none)
    used = op.Constant(value_ints=[0])
    top = size - 1
    span = op.Constant(value_int=4294967296)
    left = span > 0
    while left:
        if top >= span / 2:
            values = op.BitwiseAnd(op.Slice(draws, used, used + span), span - 1)
            places = op.Expand(top, op.Shape(values))
            accepted = values < 0
            changed = span > 0
            while changed:
                accepted = op.And(values <= places, places >= span / 2)
                guess = top - op.CumSum(op.Cast(accepted, to=7), 0, exclusive=1)
                changed = op.ReduceMax(op.Abs(guess - places), keepdims=0) > 0
                places = op.Identity(guess)
            partners = op.Concat(partners, op.Compress(values, accepted), axis=0)
            used = used + op.ReduceSum(op.Cast(places >= span / 2, to=7))
            top = size - 1 - op.Size(partners)
        else:
            span = span / 2
        left = top >= 0
    return partners


def _first_rows(partners: Any, size: Any, wanted: int) -> Any:
    """What the first `wanted` places hold after the swaps, given each place's partner."""
    zero, one = constant(0), constant(1)
    places = op.Range(zero, size, one)
    never = op.Expand(size, op.Shape(places))
    # Swaps run from the last place down, so the lowest place that chose a partner wrote to it last.
    writers = op.Where(op.Equal(partners, places), never, places)
    last_writer = op.ScatterElements(never, partners, writers, reduction="min")
    # A first place takes what the next higher place with the same partner left there.
    keys = op.Compress(op.Add(op.Mul(partners, size), places), op.Less(partners, constant(wanted)))
    keys, _ = op.TopK(keys, op.Shape(keys), largest=0)
    following = op.Concat(
        op.Slice(keys, constant([1]), op.Shape(keys)), op.Unsqueeze(op.Neg(size), constant([0])), axis=0
    )
    shared = op.Equal(op.Div(following, size), op.Div(keys, size))
    earlier = op.ScatterElements(never, op.Mod(keys, size), op.Where(shared, op.Mod(following, size), size))
    earlier, partners = (op.Slice(each, constant([0]), constant([wanted])) for each in (earlier, partners))
    written = op.Less(earlier, size)
    origins = _follow(
        op.Where(written, earlier, zero), op.Where(op.Less(last_writer, size), last_writer, places)
    )
    return op.Where(written, origins, partners)


@script(default_opset=op)
def _follow(starts: Integers, links: Integers) -> Integers:
    """The end of each chain of `links`, where a place links to itself."""
    places = op.Identity(starts)
    moved = op.Size(starts) > 0
    while moved:
        onward = op.Gather(links, places)
        moved = op.ReduceMax(onward - places, keepdims=0) > 0
        places = op.Identity(onward)
    return places
