result_cells <- function(result) read_table(open_result(result), "cells.parquet")

result_genes <- function(result) read_table(open_result(result), "genes.parquet")

result_table <- function(result, name) {
  result <- open_result(result)
  if (!isTRUE(name %in% table_names(result))) {
    refuse(result$name, " has no table '", name, "'. It has: ", toString(table_names(result)), ".")
  }
  read_table(result, sprintf("model/%s.parquet", name))
}

result_dataset <- function(result, verify = NULL) {
  result <- open_result(result)
  parts <- result$manifest$parts
  if (is.null(verify)) {
    verify <- inherits(result$folder$base_fs, "LocalFileSystem")
  }
  if (verify) {
    for (i in seq_len(nrow(parts))) checked_bytes(result, parts[i, ])
  }
  files <- paste0(result$folder$base_path, parts$file)
  factory <- arrow::FileSystemDatasetFactory$create(
    result$folder$base_fs,
    paths = files, format = arrow::FileFormat$create("parquet")
  )
  # As plain text, ids can be filtered, joined and grouped: each part has a dictionary of its own.
  schema <- factory$Inspect()
  schema$cell <- arrow::utf8()
  schema$gene <- arrow::utf8()
  factory$Finish(schema)
}

result_matrix <- function(result, column = "estimate", genes = NULL, cells = NULL) {
  result <- open_result(result)
  if (length(column) != 1) {
    refuse("A matrix holds one column. Name one, or use result_sce().")
  }
  ids <- function(kind) read_table(result, paste0(kind, "s.parquet"), kind)
  read_matrices(result, column, chosen(result, ids("gene"), genes), chosen(result, ids("cell"), cells))[[1]]
}

table_names <- function(result) {
  sub("^model/(.*)[.]parquet$", "\\1", grep("^model/", result$manifest$tables$file, value = TRUE))
}

read_table <- function(result, file, columns = NULL) {
  tables <- result$manifest$tables
  as.data.frame(read_columns(result, tables[tables$file == file, ], columns))
}

read_columns <- function(result, entry, columns) {
  reader <- arrow::ParquetFileReader$create(checked_bytes(result, entry))
  if (is.null(columns)) reader$ReadTable() else reader$ReadTable(match(columns, names(reader$GetSchema())) - 1L)
}

# The rows of the cells or genes table that have these ids, named by them.
chosen <- function(result, table, wanted) {
  ids <- table[[1]]
  if (is.numeric(wanted) || is.logical(wanted)) {
    refuse("The ", names(table)[1], "s are chosen by id, and ids are text. Give a character vector.")
  }
  rows <- if (is.null(wanted)) seq_along(ids) else match(as.character(wanted), ids)
  if (anyNA(rows)) {
    unknown <- toString(sQuote(utils::head(wanted[is.na(rows)], 5), FALSE))
    refuse(result$name, " lacks ", sum(is.na(rows)), " of the ", names(table)[1], "s asked for: ", unknown, ".")
  }
  structure(rows, names = ids[rows])
}

# Matrices of genes by cells. A part lists all genes cell by cell, which is how R lays out such a matrix.
read_matrices <- function(result, columns, genes, cells) {
  known <- names(result$manifest$columns)
  if (!all(columns %in% known)) {
    refuse(result$name, " has no column '", setdiff(columns, known)[1], "'. It has: ", toString(known), ".")
  }
  matrices <- sapply(columns, simplify = FALSE, function(column) {
    missing <- if (result$manifest$columns[[column]] == "bool") NA else NA_real_
    matrix(missing, length(genes), length(cells), dimnames = list(names(genes), names(cells)))
  })
  parts <- result$manifest$parts
  before <- cumsum(parts$cells) - parts$cells
  homes <- split(seq_along(cells), findInterval(cells, before + 1))
  for (home in names(homes)) {
    part <- as.integer(home)
    here <- homes[[home]]
    table <- read_columns(result, parts[part, ], columns)
    for (column in columns) {
      values <- matrix(as.vector(table[[column]]), result$manifest$genes)
      matrices[[column]][, here] <- values[genes, cells[here] - before[part]]
    }
  }
  matrices
}
