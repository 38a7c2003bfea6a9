//! Writing rowpane's own Parquet files: sorted copies, and tables that were given in memory.

use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, SchemaRef, TimeUnit};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::cast::Misfit;
use crate::dtype::{DType, Scalar, Unit};
use crate::{Error, Result, atomic_file, nested};

/// The Arrow type that reads back as `scalar`.
pub fn stored_type(scalar: Scalar) -> DataType {
    let unit = |unit| match unit {
        Unit::Day | Unit::Second => TimeUnit::Second,
        Unit::Milli => TimeUnit::Millisecond,
        Unit::Micro => TimeUnit::Microsecond,
        Unit::Nano => TimeUnit::Nanosecond,
    };
    match scalar {
        Scalar::Fixed(DType::Datetime(Unit::Day)) => DataType::Date32,
        Scalar::Fixed(DType::Datetime(tick)) => DataType::Timestamp(unit(tick), None),
        Scalar::Fixed(DType::Timedelta(tick)) => DataType::Duration(unit(tick)),
        other => other.carrier(),
    }
}

/// Casts the innermost values of `array` to `leaf`, by Arrow's rules.
pub fn retype(array: &ArrayRef, leaf: &DataType) -> Result<ArrayRef, Misfit> {
    nested::map_leaf(array, &|values| Ok(arrow_cast::cast(values, leaf)?))
}

/// Writes `batches` atomically, in row groups of exactly `group_rows`.
pub fn parquet(
    path: &Path,
    schema: SchemaRef,
    group_rows: usize,
    batches: &mut dyn Iterator<Item = Result<RecordBatch>>,
) -> Result<()> {
    let failed = |why: parquet::errors::ParquetError| Error::Io {
        kind: std::io::ErrorKind::Other,
        message: format!(
            "cannot write {} ({why}). Make room there, or choose another cache_dir",
            path.display()
        ),
    };
    // Plain values under LZ4 are the quickest to read back.
    let properties = WriterProperties::builder()
        .set_compression(Compression::LZ4_RAW)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_max_row_group_row_count(Some(group_rows))
        .build();
    atomic_file::write(path, atomic_file::Durability::Synced, |file| {
        let mut writer =
            ArrowWriter::try_new(file, Arc::clone(&schema), Some(properties)).map_err(failed)?;
        for batch in batches {
            writer.write(&batch?).map_err(failed)?;
        }
        writer.close().map(drop).map_err(failed)
    })
}
