//! What `rowpane inspect` shows. Arguments and results are JSON.

use pyo3::prelude::*;
use rowpane_core::scan::Pass;
use rowpane_core::sorting::Ordering;
use rowpane_core::table::{self, Location, Options, Request, Table};

use crate::call::with_progress;
use crate::json::parse;

#[pyfunction]
fn describe(py: Python<'_>, location: &str, progress: Option<Py<PyAny>>) -> PyResult<String> {
    let location = parse(location)?;
    with_progress(py, progress.as_ref(), |watch| {
        Ok(serde_json::json!(table::describe(&location, watch)?).to_string())
    })
}

#[pyfunction]
fn survey(
    py: Python<'_>,
    location: &str,
    series: Vec<String>,
    time: Option<String>,
    others: Vec<String>,
    explode: Vec<String>,
    progress: Option<Py<PyAny>>,
) -> PyResult<String> {
    let location: Location = parse(location)?;
    let ordering = Ordering { series: &series, time: time.as_deref(), max_gap: None };
    let others = others.iter().map(|name| Request { may_be_absent: true, ..Request::named(name) });
    let columns = Some(ordering.requests().chain(others).collect());
    let options = Options { columns, explode, ..Options::default() };
    with_progress(py, progress.as_ref(), |watch| {
        let table = Table::open(location.list(watch)?, &options, watch)?;
        let pass = Pass { rows: &table, pool: &*table.reading_pool(None)?, watch };
        let survey = rowpane_core::scan::survey::survey(&pass, &ordering.columns(&table)?)?;
        Ok(serde_json::json!(survey).to_string())
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(describe, module)?)?;
    module.add_function(wrap_pyfunction!(survey, module)?)
}
