//! Indexes a table's id column. This joins `table` to `index`, which know nothing of each other.

use arrow_array::ArrayRef;
use rayon::prelude::*;

use crate::dtype::{DType, Scalar};
use crate::index::{Builder, GroupIndex, Groups, Id, Sink};
use crate::table::{Column, Location, Options, Request, Rows, Table};
use crate::{Error, Result, Watch};

/// What makes a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    File,
    RowGroup,
}

/// Indexes the column `id` of the files at `location`, and reads no other.
pub fn index_files(
    location: &Location,
    id: &str,
    by: By,
    threads: Option<usize>,
    watch: &Watch,
) -> Result<GroupIndex> {
    let options =
        Options { columns: Some(vec![Request::named(id)]), threads, ..Options::default() };
    let (table, column) = (&Table::open(location.list(watch)?, &options, watch)?, 0);
    let files = table.files.iter().map(|file| {
        let sizes = match by {
            By::File => vec![file.rows()],
            By::RowGroup => file.row_groups.iter().map(|group| group.rows).collect(),
        };
        (file.object.name.clone(), sizes)
    });
    let mut builder = Builder::new(Groups::of_files(files.collect())?, threads);
    check_type(table, column, &mut builder)?;
    let read = |&chunk: &usize| {
        let mut arrays = Vec::new();
        table.read(table.chunk_rows(chunk), &[column], &mut |_, batch| {
            arrays.extend_from_slice(batch);
            watch.check()
        })?;
        Ok(arrays)
    };
    // One wave of chunks is decoded while the one before goes, in order, into the builder.
    let pool = table.reading_pool(threads)?;
    let chunks: Vec<usize> = (0..table.num_chunks()).collect();
    let mut decoded: Vec<Result<Vec<ArrayRef>>> = Vec::new();
    for wave in chunks.chunks(2 * pool.current_num_threads()).chain([&[][..]]) {
        let push = || {
            let mut push_all =
                |arrays: Vec<ArrayRef>| arrays.iter().try_for_each(|ids| builder.push_arrow(ids));
            decoded.into_iter().try_for_each(|arrays| push_all(arrays?))
        };
        let (pushed, next) = pool.join(push, || wave.par_iter().map(read).collect());
        pushed?;
        decoded = next;
    }
    builder.finish(watch)
}

fn check_type(table: &Table, column: usize, builder: &mut Builder) -> Result<()> {
    let Column { name, scalar, lists } = &table.columns()[column];
    let is_id = matches!(scalar, Scalar::Fixed(DType::Int(_) | DType::UInt(_)) | Scalar::Text);
    if (is_id && lists.is_empty()) || table.num_rows() == 0 {
        return Ok(());
    }
    // A column of nothing but nulls has no type of its own, and then the nulls are the mistake.
    table.read(0..1, &[column], &mut |_, first| {
        if first[0].logical_null_count() > 0 { builder.push(Id::Null) } else { Ok(()) }
    })?;
    Err(Error::Data(format!(
        "column '{name}' of {} holds {}{scalar}, but ids must be integers or text",
        table.files[0].object.name,
        "lists of ".repeat(lists.len())
    )))
}
