"""What every marginal effect is summed from, and what it is summed into."""

from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats
from logitd.glm.blocks import DenseBlock, MatrixBlock
from logitd.optimizer.design_matrix import DesignMatrix
from logitd.optimizer.input_blocks import convert_to_csr
from logitd.optimizer.row_blocks import RowBlock
from logitd.schema.inputs import BasisInputs

type GradientDesign = DesignMatrix | None  # None if no gradient is requested


class ScoredRows(NamedTuple):
    inputs: BasisInputs
    block: RowBlock
    scores: Floats  # (rows,)


class EffectSums(NamedTuple):
    """Weighted sums over rows. Those of several blocks merge by addition."""

    values: Floats
    gradients: Floats  # (values, columns), by the scaled coefficients; without columns if no error is requested


def sum_columns(row_weights: Floats, columns: MatrixBlock) -> Floats:
    """Return the (sums, columns) product of the (sums, rows) `row_weights` with `columns`."""
    matrix = columns.values.T if isinstance(columns, DenseBlock) else convert_to_csr(columns)
    return np.asarray(row_weights @ matrix)


def omit_gradients(values: Floats) -> EffectSums:
    return EffectSums(values, np.zeros((len(values), 0)))
