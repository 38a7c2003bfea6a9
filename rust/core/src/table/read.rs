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
use super::{Column, Facts, ORIGINAL_ROW_COLUMN, Part, Rows, Sink, Table};
use crate::cast::Misfit;
use crate::decode::{LeafReader, READ_STEP, Stored};
use crate::{Error, Result, nested};

impl Table {
    pub fn part_of(&self, row: u64) -> &Part {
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

    fn stored_misfit(&self, part: &Part, column: usize, first: u64, misfit: Misfit) -> Error {
        let (name, file) = (&self.columns[column].name, &self.files[part.file].object.name);
        let row = part.first_in_file + first + misfit.at as u64;
        Error::Data(format!("column '{name}' at row {row} of {file} {}", misfit.why))
    }

    /// Reads stored `rows` of a row group, before any list is exploded, while `sink` says to go on.
    fn read_stored(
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

    /// Reads the elements `wanted` of a row group. Other columns repeat for each element.
    fn read_exploded(
        &self,
        part: &Part,
        driver: usize,
        mut wanted: Range<u64>,
        columns: &[usize],
        sink: &mut Sink<'_>,
    ) -> Result<()> {
        let stored = self.stored(part, driver).expect("a part with elements stores its list");
        let (mut rows, mut element) = (0..stored.rows(), 0);
        if wanted.start > 0 {
            let pages = &stored.restarts(true)?.pages;
            let from = pages[pages.partition_point(|page| page.element <= wanted.start) - 1];
            let beyond = pages.get(pages.partition_point(|page| page.element < wanted.end));
            (rows, element) = (from.row..beyond.map_or(rows.end, |page| page.row), from.element);
        }
        let total = part.rows.end - part.rows.start;
        // Alone, the elements need no offsets. The rest of this function reads what is left over.
        if let (Origin::Stored(_, from), true) =
            (&self.origins[driver][part.file], columns == [driver])
        {
            let mut first = element;
            for array in LeafReader::open_all(&[stored], rows.clone())?.swap_remove(0).elements() {
                let array = convert(&array?, *from, self.columns[driver].scalar).ok();
                let Some(array) = array.filter(|it| first + it.len() as u64 <= total) else {
                    break;
                };
                let end = wanted.end.min(first + array.len() as u64);
                if wanted.start < end {
                    let (skip, len) = (wanted.start - first, end - wanted.start);
                    sink(
                        part.rows.start + wanted.start,
                        &[array.slice(skip as usize, len as usize)],
                    )?;
                    wanted.start = end;
                }
                if wanted.is_empty() {
                    return Ok(());
                }
                first += array.len() as u64;
            }
        }
        let mut read = columns.to_vec();
        let driver_at = read.iter().position(|&column| column == driver).unwrap_or_else(|| {
            read.push(driver);
            columns.len()
        });
        self.read_stored(part, rows, &read, &mut |first, arrays| {
            let offsets = arrays[driver_at].as_list::<i32>().offsets();
            let here = element..element + (offsets.last() - offsets.first()) as u64;
            let (start, end) = (wanted.start.max(here.start), wanted.end.min(here.end));
            element = here.end;
            if start < end {
                let (skip, len) = ((start - here.start) as usize, (end - start) as usize);
                let mut owners = None;
                let explode = |(&column, array): (&usize, &ArrayRef)| {
                    let exploded = if !self.exploded.contains(&column) {
                        let each = offsets
                            .lengths()
                            .enumerate()
                            .flat_map(|(row, len)| std::iter::repeat_n(row as u32, len));
                        let owners = owners.get_or_insert_with(|| {
                            UInt32Array::from_iter_values(each.skip(skip).take(len))
                        });
                        take(array, owners, None).map_err(Misfit::from)
                    } else if self.stored(part, column).is_none() {
                        Ok(new_null_array(&self.columns[column].carrier(), len))
                    } else {
                        let list = array.as_list::<i32>();
                        match list
                            .offsets()
                            .lengths()
                            .zip(offsets.lengths())
                            .position(|(own, due)| own != due)
                        {
                            Some(at) => Err(Misfit {
                                at,
                                why: format!(
                                    "is not as long as '{}', so they cannot be exploded together",
                                    self.columns[driver].name
                                ),
                            }),
                            None => Ok(nested::elements(list).slice(skip, len)),
                        }
                    };
                    exploded.map_err(|misfit| self.stored_misfit(part, column, first, misfit))
                };
                sink(
                    part.rows.start + start,
                    &columns.iter().zip(&arrays).map(explode).collect::<Result<Vec<_>>>()?,
                )?;
            }
            Ok(element < wanted.end)
        })?;
        if element < wanted.end || element > total {
            return Err(stored.damaged(format_args!(
                "it does not hold the {total} elements that the footer claims"
            )));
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
            Some(&driver) => self.read_exploded(part, driver, inside, columns, sink),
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
