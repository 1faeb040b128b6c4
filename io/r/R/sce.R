result_sce <- function(result, columns = c("estimate", "sd", "lower", "upper"), genes = NULL, cells = NULL) {
  if (!requireNamespace("SingleCellExperiment", quietly = TRUE)) {
    refuse("SingleCellExperiment is not installed. Run BiocManager::install(\"SingleCellExperiment\").")
  }
  result <- open_result(result)
  gene_table <- result_genes(result)
  cell_table <- result_cells(result)
  genes <- chosen(result, gene_table, genes)
  cells <- chosen(result, cell_table, cells)
  assays <- read_matrices(result, union("raw", columns), genes, cells)
  # Matrix would store a square matrix that happens to be symmetric or triangular as such.
  assays[[1]] <- methods::as(methods::as(assays[[1]], "generalMatrix"), "CsparseMatrix")
  names(assays)[1] <- "counts"

  cell_table <- cell_table[cells, , drop = FALSE]
  own <- seq_along(cell_table) > match("total", names(cell_table))
  factors <- own & grepl("^factor_[0-9]+$", names(cell_table))
  placed <- is.double(cell_table[["x"]]) && is.double(cell_table[["y"]])
  reduced <- list(factors = cell_table[factors], spatial = if (placed) cell_table[c("x", "y")])
  described <- function(table, ids) S4Vectors::DataFrame(table, row.names = names(ids), check.names = FALSE)
  SingleCellExperiment::SingleCellExperiment(
    assays = assays,
    rowData = described(gene_table[genes, , drop = FALSE], genes),
    colData = described(cell_table[!factors], cells),
    reducedDims = lapply(Filter(length, reduced), function(table) `rownames<-`(as.matrix(table), names(cells))),
    metadata = list(cellpost = result$manifest[setdiff(names(result$manifest), c("parts", "tables"))])
  )
}
