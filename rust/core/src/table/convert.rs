//! From a file's own value type to the table's.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Int64Array, new_null_array};
use arrow_schema::DataType;

use crate::cast::{Misfit, cast};
use crate::dtype::{DType, Scalar, Unit};
use crate::{iso_time, nested};

/// Converts an array whose values mean `from`, in lists or not, to the carrier of `to`.
pub fn convert(array: &ArrayRef, from: Scalar, to: Scalar) -> Result<ArrayRef, Misfit> {
    nested::map_leaf(array, &|leaf| match (from, to) {
        (Scalar::Null, _) => Ok(new_null_array(&to.carrier(), leaf.len())),
        (Scalar::Text, Scalar::Fixed(DType::Datetime(unit))) => {
            parse_times(&carry(leaf, DataType::Utf8)?, unit)
        }
        (Scalar::Fixed(from), Scalar::Fixed(to)) => cast(&carry(leaf, from.carrier())?, from, to),
        _ => carry(leaf, to.carrier()),
    })
}

fn carry(array: &ArrayRef, carrier: DataType) -> Result<ArrayRef, Misfit> {
    let carried = match array.data_type() {
        same if *same == carrier => return Ok(array.clone()),
        DataType::Time32(_) => {
            arrow_cast::cast(&arrow_cast::cast(array, &DataType::Int32)?, &carrier)?
        }
        _ => arrow_cast::cast(array, &carrier)?,
    };
    // Arrow's casts turn what does not fit into null.
    let is_lost = |&row: &usize| carried.is_null(row) && array.is_valid(row);
    match (carried.null_count() > array.null_count())
        .then(|| (0..array.len()).find(is_lost))
        .flatten()
    {
        Some(at) => Err(Misfit::of(array, at, format_args!("does not fit {carrier}"))),
        None => Ok(carried),
    }
}

fn parse_times(array: &ArrayRef, unit: Unit) -> Result<ArrayRef, Misfit> {
    let mut last = None;
    let parse = |(row, text): (usize, Option<&str>)| {
        let Some(text) = text else { return Ok(None) };
        // Time-major data repeats each time for every series.
        if let Some((previous, ticks)) = last
            && array.as_string::<i32>().value(previous) == text
        {
            return Ok(Some(ticks));
        }
        let nanos =
            iso_time::parse(text).ok_or_else(|| Misfit::of(array, row, iso_time::REFUSAL))?;
        let tick = i128::from(unit.nanos());
        let ticks = i64::try_from(nanos / tick).ok().filter(|_| nanos % tick == 0);
        let too_fine = || {
            Misfit::of(
                array,
                row,
                format_args!("does not fit {}; store it as a timestamp", DType::Datetime(unit)),
            )
        };
        last = Some((row, ticks.ok_or_else(too_fine)?));
        Ok(ticks)
    };
    let ticks: Result<Int64Array, Misfit> =
        array.as_string::<i32>().iter().enumerate().map(parse).collect();
    Ok(Arc::new(ticks?))
}
