//! sequifier's stored windows.

use std::sync::Arc;

use numpy::IntoPyArray;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rowpane_core::storage::StorageOptions;
use rowpane_core::stored::{StoredWindows, read_metadata};

use crate::call::{long, with_progress};
use crate::json::parse;
use crate::view::{Counts, View};

#[pyfunction]
fn read_stored_metadata(
    py: Python<'_>,
    path: String,
    options: StorageOptions,
) -> PyResult<(String, Bound<'_, PyBytes>)> {
    let (name, bytes) = long(py, |watch| read_metadata(&path, &options, watch))?;
    Ok((name, PyBytes::new(py, &bytes)))
}

#[pyfunction]
fn open_stored<'py>(
    py: Python<'py>,
    recipe: &str,
    progress: Option<Py<PyAny>>,
) -> PyResult<(View, Counts<'py>, Counts<'py>)> {
    let recipe = parse(recipe)?;
    let StoredWindows { view, file_starts, level_starts } =
        with_progress(py, progress.as_ref(), |watch| StoredWindows::open(recipe, watch))?;
    Ok((View(Arc::new(view)), file_starts.into_pyarray(py), level_starts.into_pyarray(py)))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(read_stored_metadata, module)?)?;
    module.add_function(wrap_pyfunction!(open_stored, module)?)
}
