//! Tables that are given in memory, written as Parquet so that there is one read path.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_schema::{DataType, Schema, SchemaRef};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use rowpane_core::Result;
use rowpane_core::table::write;

use crate::arrow::Chunks;
use crate::call::long;

const GROUP_ROWS: usize = 1 << 17;

fn batches(
    table: &Bound<'_, PyAny>,
) -> PyResult<(SchemaRef, impl Iterator<Item = Result<RecordBatch>> + Send + use<>)> {
    let refuse = || {
        PyTypeError::new_err(format!(
            "expected a Parquet path or a table (pyarrow, polars, pandas), not {}",
            table.get_type()
        ))
    };
    let chunks = Chunks::import(table)?.ok_or_else(refuse)?;
    let DataType::Struct(fields) = chunks.data_type.clone() else { return Err(refuse()) };
    Ok((
        Arc::new(Schema::new(fields)),
        chunks.map(|chunk| Ok(RecordBatch::from(chunk?.as_struct()))),
    ))
}

#[pyfunction]
fn write_table(py: Python<'_>, table: &Bound<'_, PyAny>, path: PathBuf) -> PyResult<()> {
    let (schema, batches) = batches(table)?;
    long(py, |watch| {
        write::parquet(
            &path,
            schema,
            GROUP_ROWS,
            &mut batches.map(|batch| watch.check().and(batch)),
        )
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(write_table, module)?)
}
