\name{open_result}
\alias{open_result}
\alias{result_cells}
\alias{result_genes}
\alias{result_table}
\alias{result_dataset}
\title{Open a Result}
\description{
Opens the folder that \command{cellpost quantify} or \command{cellpost impute} wrote. A result that is unfinished,
of a newer format, or has a missing or shortened file is refused. Every file that is read whole is checked against
its checksum.
}
\usage{
open_result(path)
result_cells(result)
result_genes(result)
result_table(result, name)
result_dataset(result, verify = NULL)
}
\arguments{
\item{path}{A folder, an \code{s3://} or \code{gs://} address, or a folder in an Arrow bucket. For S3, credentials,
  \env{AWS_ENDPOINT_URL} and \env{AWS_REGION} are taken from the environment.}
\item{result}{An opened result, or anything that \code{open_result} takes.}
\item{name}{One of the model's own tables, such as \code{"error_rates"}.}
\item{verify}{Whether to read every part once and check its checksum. By default, only on a disk.}
}
\value{
\code{open_result} gives a list with the run's \code{manifest}. \code{result_dataset} gives a lazy Arrow data set with
\code{cell}, \code{gene}, \code{raw}, \code{estimate}, \code{sd}, \code{lower}, \code{upper} and the model's own
columns. The others give data frames.
}
\seealso{\code{\link{result_matrix}}, \code{\link{result_sce}}}
\examples{
\dontrun{
result <- open_result("s3://bucket/out")
result_dataset(result) |> dplyr::filter(gene == "Gad1", lower > 0) |> dplyr::collect()
}
}
