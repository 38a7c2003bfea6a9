//! Reading a table's logical rows.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, Int64Array, UInt32Array, new_null_array};
use arrow_select::take::take;

use super::columns::Origin;
use super::convert::convert;
use super::explode::Exploded;
use super::{Column, Facts, ORIGINAL_ROW_COLUMN, Part, Rows, Sink, Table};
use crate::cast::Misfit;
use crate::decode::{LeafReader, READ_STEP, Stored};
use crate::{Error, Result, nested};

impl Table {
    fn part_of(&self, row: u64) -> &Part {
        &self.parts
            [self.parts.partition_point(|part| part.rows.end <= row).min(self.parts.len() - 1)]
    }

    pub(super) fn stored(&self, part: &Part, column: usize) -> Option<Stored<'_>> {
        let Origin::Stored(slot, _) = self.origins[column][part.file] else { return None };
        Some(Stored {
            decoder: &self.decoder,
            file: &self.files[part.file],
            row_group: part.row_group,
            slot,
        })
    }

    pub(super) fn stored_misfit(
        &self,
        part: &Part,
        column: usize,
        first: u64,
        misfit: Misfit,
    ) -> Error {
        let (name, file) = (&self.columns[column].name, &self.files[part.file].object.name);
        let row = part.first_in_file + first + misfit.at as u64;
        Error::Data(format!("column '{name}' at row {row} of {file} {}", misfit.why))
    }

    /// Reads stored `rows` of a row group, before any list is exploded, while `sink` says to go on.
    pub(super) fn read_stored(
        &self,
        part: &Part,
        rows: Range<u64>,
        columns: &[usize],
        sink: &mut dyn FnMut(u64, Vec<ArrayRef>) -> Result<bool>,
    ) -> Result<()> {
        let chunks: Vec<_> =
            columns.iter().filter_map(|&column| self.stored(part, column)).collect();
        let mut readers = LeafReader::open_all(&chunks, rows.clone())?;
        let batch_rows = LeafReader::batch_rows(&chunks);
        let mut constants = std::collections::HashMap::new();
        for first in rows.clone().step_by(batch_rows as usize) {
            let len = batch_rows.min(rows.end - first) as usize;
            let mut decoded = readers.iter_mut().map(LeafReader::next);
            let mut arrays = Vec::with_capacity(columns.len());
            for &column in columns {
                let Column { scalar, lists, .. } = &self.columns[column];
                let array = match &self.origins[column][part.file] {
                    Origin::Stored(_, from) => convert(
                        &decoded.next().expect("a reader for each stored column")?,
                        *from,
                        *scalar,
                    ),
                    Origin::Constant(value) => {
                        // The first batch is the longest.
                        let repeat = || take(value, &UInt32Array::from(vec![0; len]), None);
                        let repeated = constants.entry(column).or_insert_with(repeat).as_ref();
                        repeated.map(|array| array.slice(0, len)).map_err(Misfit::from)
                    }
                    Origin::RowNumber => {
                        let first = (part.first_stored + first) as i64;
                        Ok(Arc::new(Int64Array::from_iter_values(first..first + len as i64))
                            as ArrayRef)
                    }
                    Origin::Nulls => {
                        let depth = lists.len() + usize::from(self.exploded.contains(&column));
                        Ok(new_null_array(&nested::list_type(scalar.carrier(), depth), len))
                    }
                };
                arrays
                    .push(array.map_err(|misfit| self.stored_misfit(part, column, first, misfit))?);
            }
            if !sink(first, arrays)? {
                break;
            }
        }
        Ok(())
    }

    fn original_place(&self, row: u64) -> Option<String> {
        let (original, column, mut place) =
            (self.original.as_ref()?, self.column(ORIGINAL_ROW_COLUMN)?, None);
        let mut note = |_, arrays: &[ArrayRef]| {
            place = Some(original.place(arrays[0].as_primitive::<Int64Type>().value(0) as u64));
            Ok(())
        };
        self.read(row..row + 1, &[column], &mut note).ok()?;
        place
    }
}

impl Rows for Table {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn chunk_starts(&self) -> &[u64] {
        &self.chunk_starts
    }

    fn facts(&self, chunk: usize, column: usize) -> Facts {
        let rows = self.chunk_rows(chunk);
        let part = self.part_of(rows.start);
        let Some(stored) = self.stored(part, column) else {
            let (bytes, may_hold_nulls) = match &self.origins[column][part.file] {
                Origin::Constant(value) => {
                    (value.to_data().get_slice_memory_size().unwrap_or(0), value.is_null(0))
                }
                origin => (8, matches!(origin, Origin::Nulls)),
            };
            return Facts {
                decoded_bytes_per_row: bytes as f64,
                may_hold_nulls,
                ..Facts::default()
            };
        };
        let (footer, part_rows) = (stored.chunk(), (part.rows.end - part.rows.start) as f64);
        // A column beside an exploded one is as large in each element as in its own row.
        let own_rows =
            if self.exploded.contains(&column) { part_rows } else { stored.rows() as f64 };
        let share = (rows.end - rows.start) as f64 / part_rows;
        let packed = ((footer.bytes.end - footer.bytes.start) as f64 * share) as u64;
        let in_flight =
            if stored.file.object.backend.is_remote() { packed } else { packed.min(READ_STEP) };
        Facts {
            decoded_bytes_per_row: stored.decoded_bytes() as f64 / own_rows,
            scratch_bytes: in_flight + footer.unpacked_bytes.min(2 * READ_STEP),
            may_hold_nulls: footer.nulls != Some(0),
            values_per_row: footer.levels as f64 / own_rows,
        }
    }

    fn read(&self, rows: Range<u64>, columns: &[usize], sink: &mut Sink<'_>) -> Result<()> {
        let part = self.part_of(rows.start);
        let inside = rows.start - part.rows.start..rows.end - part.rows.start;
        match self.exploded.first() {
            Some(&driver) => Exploded { table: self, part, driver }.read(inside, columns, sink),
            None => self.read_stored(part, inside, columns, &mut |first, arrays| {
                sink(part.rows.start + first, &arrays).map(|()| true)
            }),
        }
    }

    fn place(&self, row: u64) -> String {
        self.original_place(row).unwrap_or_else(|| {
            let part = self.part_of(row);
            let (inside, file) = (row - part.rows.start, &self.files[part.file].object.name);
            match self.exploded.is_empty() {
                true => format!("row {} of {file}", part.first_in_file + inside),
                false => format!("element {inside} of row group {} of {file}", part.row_group),
            }
        })
    }

    fn bytes_read(&self) -> u64 {
        self.decoder.bytes_read.load(Relaxed)
    }

    fn is_remote(&self) -> bool {
        self.is_remote
    }
}
