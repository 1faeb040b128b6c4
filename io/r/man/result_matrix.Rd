\name{result_matrix}
\alias{result_matrix}
\alias{result_sce}
\title{A Result as a Matrix or a SingleCellExperiment}
\description{Reads only the parts that hold the chosen cells, one at a time.}
\usage{
result_matrix(result, column = "estimate", genes = NULL, cells = NULL)
result_sce(result, columns = c("estimate", "sd", "lower", "upper"),
           genes = NULL, cells = NULL)
}
\arguments{
\item{result}{An opened result, or anything that \code{\link{open_result}} takes.}
\item{column, columns}{Columns of the expression table, such as \code{"raw"} or \code{"sd"}.}
\item{genes, cells}{Ids, as text, in the order wanted. By default, all.}
}
\value{
A matrix of genes by cells, or a \code{SingleCellExperiment} with the raw counts as the sparse assay \code{counts},
\code{columns} as further assays, and \code{factors} and \code{spatial} as reduced dimensions where the result has
them.
}
\examples{
\dontrun{
result <- open_result("out")
result_matrix(result, "sd", genes = c("Gad1", "Slc17a7"))

seurat <- Seurat::CreateSeuratObject(result_matrix(result, "raw"))
seurat[["cellpost"]] <- Seurat::CreateAssayObject(counts = result_matrix(result))
}
}
