//! Sort jobs, and tables in memory: both pass through the Arrow PyCapsule protocol.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_schema::{DataType, Schema, SchemaRef};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use rowpane_core::table::write;
use rowpane_core::{Result, sorting};

use crate::arrow::Chunks;
use crate::call::{brief, long, with_progress};
use crate::error::to_exception;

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
        write::parquet(&path, schema, 1 << 17, &mut batches.map(|batch| watch.check().and(batch)))
    })
}

#[pyclass(frozen, module = "rowpane._core")]
pub struct SortJob(pub Arc<sorting::SortJob>);

#[pymethods]
impl SortJob {
    #[getter]
    fn reason(&self) -> &str {
        &self.0.reason
    }

    #[getter]
    fn path(&self) -> PathBuf {
        self.0.path.clone()
    }

    #[getter]
    fn rows(&self) -> u64 {
        self.0.rows()
    }

    #[getter]
    fn row_bytes(&self) -> f64 {
        self.0.row_bytes()
    }

    fn rows_sent(&self) -> u64 {
        self.0.sent.progress().0
    }

    fn try_lock(&self) -> PyResult<bool> {
        self.0.try_lock().map_err(to_exception)
    }

    fn is_locked(&self) -> bool {
        self.0.is_locked()
    }

    fn unlock(&self) {
        self.0.unlock();
    }

    fn is_done(&self, py: Python<'_>) -> PyResult<bool> {
        brief(py, || Ok(self.0.finished_copy().is_some()))
    }

    fn check(&self) -> PyResult<()> {
        self.0.check().map_err(to_exception)
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The protocol lets a producer keep to its own schema.
        drop(requested_schema);
        let stream = FFI_ArrowArrayStream::new(Box::new(self.0.unsorted()));
        PyCapsule::new_with_value(py, stream, c"arrow_array_stream")
    }

    fn write(&self, py: Python<'_>, result: PathBuf, progress: Option<Py<PyAny>>) -> PyResult<()> {
        with_progress(py, progress.as_ref(), move |watch| self.0.write(&result, watch))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<SortJob>()?;
    module.add_function(wrap_pyfunction!(write_table, module)?)
}
