//! The shapes of list columns, and the rows that hold nulls.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef};

use super::Pass;
use crate::cast::cast;
use crate::dtype::DType;
use crate::table::Rows;
use crate::{Error, Result, nested};

/// Sorted, disjoint ranges of rows.
pub type RowRanges = Vec<Range<u64>>;

/// Appends `range`, which starts no earlier than the last one, joining the two if they touch.
pub fn extend<T: Ord + Copy>(ranges: &mut Vec<Range<T>>, range: Range<T>) {
    match ranges.last_mut() {
        _ if range.is_empty() => {}
        Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
        _ => ranges.push(range),
    }
}

/// Sorted, disjoint ranges that cover what `ranges` do. It joins them as they come, so memory
/// follows the size of the result rather than their number.
pub fn union<T: Ord + Copy>(ranges: impl IntoIterator<Item = Range<T>>) -> Vec<Range<T>> {
    let (mut ranges, mut joined) = (ranges.into_iter().peekable(), Vec::new());
    while ranges.peek().is_some() {
        let mut all: Vec<Range<T>> = std::mem::take(&mut joined);
        all.extend(ranges.by_ref().take(all.len().max(4096)));
        all.sort_by_key(|range| range.start);
        all.into_iter().for_each(|range| extend(&mut joined, range));
    }
    joined
}

/// The widths of the lists in a column's first value.
pub fn first_shape(rows: &dyn Rows, column: usize) -> Result<Vec<usize>> {
    let found = &rows.columns()[column];
    let mut shape = None;
    // The first rows nearly always tell, so they are tried alone.
    let first_rows = 0..rows.chunk_starts().get(1).map_or(0, |&end| end.min(16));
    for range in std::iter::once(first_rows)
        .chain((0..rows.num_chunks()).map(|chunk| rows.chunk_rows(chunk)))
    {
        if shape.is_some() || range.is_empty() {
            break;
        }
        rows.read(range, &[column], &mut |_, arrays| {
            shape = shape.take().or_else(|| nested::first_shape(&arrays[0]));
            Ok(())
        })?;
    }
    shape.ok_or_else(|| {
        Error::Data(format!(
            "list column '{}' holds no values, so its width is unknown",
            found.name
        ))
    })
}

/// What to look for in one column. Its lists are always held against `shape`.
#[derive(Clone, Debug, PartialEq)]
pub struct NullSearch {
    pub column: usize,
    pub shape: Vec<usize>,
    pub nulls: bool,
    pub nans: bool,
}

impl NullSearch {
    fn is_ruled_out(&self, rows: &dyn Rows, chunk: usize) -> bool {
        let facts = rows.facts(chunk, self.column);
        let is_regular = self.shape.is_empty()
            || facts.values_per_row == self.shape.iter().product::<usize>() as f64;
        is_regular && !self.nans && !(self.nulls && facts.may_hold_nulls)
    }

    fn note(
        &self,
        rows: &dyn Rows,
        first_row: u64,
        array: &ArrayRef,
        found: &mut RowRanges,
    ) -> Result<()> {
        let misfit = |misfit| rows.misfit(self.column, first_row, misfit);
        let values = nested::flatten(array, &self.shape).map_err(misfit)?;
        let width = self.shape.iter().product::<usize>().max(1);
        let mut note = |value: usize| {
            let row = first_row + (value / width) as u64;
            extend(found, row..row + 1);
        };
        match rows.columns()[self.column].scalar.fixed() {
            Some(dtype) if self.nans && values.data_type().is_floating() => {
                let floats = cast(&values, dtype, DType::FLOAT64).map_err(misfit)?;
                let floats = floats.as_primitive::<Float64Type>();
                if floats.null_count() > 0
                    || floats.values().iter().fold(false, |any, value| any | value.is_nan())
                {
                    floats
                        .iter()
                        .enumerate()
                        .filter(|(_, value)| value.is_none_or(f64::is_nan))
                        .for_each(|(at, _)| note(at));
                }
            }
            _ => {
                if let Some(nulls) = values.nulls().filter(|_| self.nulls) {
                    (!nulls.inner()).set_indices().for_each(note);
                }
            }
        }
        Ok(())
    }
}

/// The rows that each search finds. Chunks whose footers rule them out are not read.
pub fn scan(pass: &Pass<'_>, searches: &[NullSearch]) -> Result<Vec<RowRanges>> {
    let rows = pass.rows;
    let scan_chunk = |chunk| {
        let mut found = vec![RowRanges::new(); searches.len()];
        let open: Vec<_> = (0..searches.len())
            .filter(|&search| !searches[search].is_ruled_out(rows, chunk))
            .collect();
        for bundle in open.chunks(crate::table::BUNDLE) {
            let columns: Vec<_> = bundle.iter().map(|&search| searches[search].column).collect();
            rows.read(rows.chunk_rows(chunk), &columns, &mut |first, arrays| {
                bundle.iter().zip(arrays).try_for_each(|(&search, array)| {
                    searches[search].note(rows, first, array, &mut found[search])
                })
            })?;
        }
        Ok(found)
    };
    let mut all = vec![RowRanges::new(); searches.len()];
    let columns: Vec<_> = searches.iter().map(|search| search.column).collect();
    pass.fold(&columns, scan_chunk, |found| {
        for (all, found) in all.iter_mut().zip(found) {
            found.into_iter().for_each(|range| extend(all, range));
        }
        true
    })?;
    Ok(all)
}
