"""Pool per-pixel feature maps into the 4 × 4 cells of each patch, as dense SIFT does."""

import numpy as np

from tepal.methods.fisher.jit import compile_kernel
from tepal.utils.arrays import Float32Array, IndexArray

CELLS_PER_SIDE = 4


@compile_kernel
def pool_cells(
    maps: Float32Array,
    map_orders: IndexArray,
    tops: IndexArray,
    lefts: IndexArray,
    cell_size: int,
    window: Float32Array,
    out: Float32Array,
    scale_index: int,
    out_offset: int,
) -> None:
    """Write each patch's (4, 4, depth) cell means to `out[view, scale_index, row, column]`.

    `maps` is (height, width, depth), and the means start at `out_offset`. View 0 is the photo. View
    1, if `out` has it, is the mirror image, whose map i is the flipped map `map_orders[1, i]`.

    `tops` and `lefts` are the centres of the patches' first cells. Pixels are weighted by a
    separable triangular filter that extends to the centres of the adjacent cells, and `window`
    weights the cells along each side. The filter is symmetric, so both views share its output.
    """
    height, width, depth = maps.shape
    view_count, cell_row_length = len(out), CELLS_PER_SIDE * depth
    row_indices, is_centre_column, row_count = np.full(height, -1), np.zeros(width, np.bool_), 0
    for cell in range(CELLS_PER_SIDE):
        is_centre_column[lefts + cell * cell_size] = True
        for top in tops:
            if row_indices[top + cell * cell_size] < 0:
                row_indices[top + cell * cell_size], row_count = row_count, row_count + 1

    # Columns are ordered by x % cell_size, so that a patch's four cells in a row are contiguous.
    columns, centre_columns = np.arange(width), np.flatnonzero(is_centre_column)
    column_offsets = (columns % cell_size * (width // cell_size + 1) + columns // cell_size) * depth
    pooled = np.empty((view_count, row_count, (width + cell_size) * depth), np.float32)
    map_rows, margin = maps.reshape(height, -1), (cell_size - 1) * depth
    padded = np.empty(width * depth + 2 * margin, np.float32)
    y_filtered = padded[margin : margin + width * depth]
    xy_filtered = np.empty(width * depth, np.float32)
    taps = (cell_size - np.arange(cell_size)) / cell_size**2
    taps[0] /= 2  # each tap is applied on both sides
    for y in np.flatnonzero(row_indices >= 0):
        y_filtered[:] = 0
        for shift in range(cell_size):
            above, below = max(int(y) - shift, 0), min(int(y) + shift, height - 1)
            _add_scaled_sum(y_filtered, map_rows[above], map_rows[below], taps[shift])
        for i in range(margin):
            padded[i], padded[-1 - i] = y_filtered[i % depth], y_filtered[-1 - i % depth]
        xy_filtered[:] = 0
        for shift in range(cell_size):
            left, right = padded[margin - shift * depth :], padded[margin + shift * depth :]
            _add_scaled_sum(xy_filtered, left, right, taps[shift])
        for view in range(view_count):
            pooled_row = pooled[view, row_indices[y]]
            for x in centre_columns:
                target, source = column_offsets[x], (width - 1 - x if view else x) * depth
                for j in range(depth):
                    source_index = np.uint64(source + map_orders[view, j])
                    pooled_row[np.uint64(target + j)] = xy_filtered[source_index]

    weights = np.outer(window, window.repeat(depth))
    for view in range(view_count):
        grid = out[view, scale_index]
        for row in range(len(tops)):
            for cell in range(CELLS_PER_SIDE):
                pooled_row = pooled[view, row_indices[tops[row] + cell * cell_size]]
                start = np.uint64(out_offset + cell * cell_row_length)
                for column in range(len(lefts)):
                    offset = np.uint64(column_offsets[lefts[column]])
                    for k in range(np.uint64(cell_row_length)):
                        grid[row, column, start + k] = pooled_row[offset + k] * weights[cell, k]


@compile_kernel
def _add_scaled_sum(
    total: Float32Array, first: Float32Array, second: Float32Array, weight: float
) -> None:
    for i in range(len(total)):
        total[i] += np.float32(weight) * (first[i] + second[i])
