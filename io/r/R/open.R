FORMAT_VERSION <- 1L
MANIFEST <- "_manifest.json"

open_result <- function(path) {
  if (inherits(path, "cellpost_result")) {
    return(path)
  }
  result <- locate(path)
  result$manifest <- read_manifest(result)
  entries <- rbind(result$manifest$parts[c("file", "bytes")], result$manifest$tables[c("file", "bytes")])
  found <- result$folder$GetFileInfo(entries$file)
  for (i in seq_along(found)) {
    if (found[[i]]$type != arrow::FileType$File) {
      damaged(result, entries$file[i], "it is gone")
    }
    if (found[[i]]$size != entries$bytes[i]) {
      damaged(result, entries$file[i], sprintf("it has %.0f of %.0f bytes", found[[i]]$size, entries$bytes[i]))
    }
  }
  structure(result, class = "cellpost_result")
}

print.cellpost_result <- function(x, ...) {
  manifest <- x$manifest
  cat(sprintf(
    "<cellpost result, model %s: %d cells x %d genes at %s>\n", manifest$model, manifest$cells, manifest$genes, x$name
  ))
  invisible(x)
}

# The result's folder as an Arrow file system, and its name for messages.
locate <- function(path) {
  if (inherits(path, "SubTreeFileSystem")) {
    return(list(folder = path, name = sub("/$", "", path$base_path)))
  }
  if (!is.character(path) || length(path) != 1 || is.na(path)) {
    refuse("A result is one path, URI or Arrow bucket. Give the folder that -o named.")
  }
  uri <- regmatches(path, regexec("^([a-z0-9]+://[^/?]*)([^?]*)[?]?(.*)$", path))[[1]]
  if (!length(uri)) {
    name <- normalizePath(path, winslash = "/", mustWork = FALSE)
    if (!dir.exists(name)) {
      refuse(name, " is not a folder. Give the folder that -o named.")
    }
    return(list(folder = arrow::SubTreeFileSystem$create(name, arrow::LocalFileSystem$create()), name = name))
  }
  if (grepl("@", uri[2], fixed = TRUE)) {
    refuse("The address holds a credential. Put credentials in the environment.")
  }
  options <- strsplit(uri[4], "&", fixed = TRUE)[[1]]
  if (startsWith(path, "s3://")) {
    bucket <- list(fs = s3_filesystem(uri[2], options), path = sub("^s3://", "", uri[2]))
  } else {
    bucket <- arrow::FileSystem$from_uri(paste0(uri[2], "/", if (length(options)) "?", uri[4]))
  }
  folder <- paste0(sub("/$", "", bucket$path), uri[3])
  list(folder = arrow::SubTreeFileSystem$create(folder, bucket$fs), name = paste0(uri[2], sub("/$", "", uri[3])))
}

# Takes the same options and variables as the Python package.
s3_filesystem <- function(bucket, options) {
  given <- as.list(vapply(sub("^[^=]*=", "", options), utils::URLdecode, ""))
  names(given) <- sub("=.*", "", options)
  if (!all(names(given) %in% c("anonymous", "endpoint_override", "region", "scheme"))) {
    refuse("The address has an unknown option. The options are anonymous, endpoint_override, region and scheme.")
  }
  setting <- function(option, variables) Find(nzchar, c(given[[option]], Sys.getenv(variables, names = FALSE)))
  endpoint <- setting("endpoint_override", c("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"))
  region <- setting("region", c("AWS_REGION", "AWS_DEFAULT_REGION"))
  if (is.null(region)) {
    region <- if (is.null(endpoint)) arrow::FileSystem$from_uri(bucket)$fs$region else "us-east-1"
  }
  arguments <- list(endpoint_override = endpoint, region = region, scheme = given[["scheme"]])
  arguments$anonymous <- identical(tolower(given[["anonymous"]]), "true")
  do.call(arrow::S3FileSystem$create, Filter(Negate(is.null), arguments))
}

read_manifest <- function(result) {
  has <- function(file) result$folder$GetFileInfo(file)[[1]]$type != arrow::FileType$NotFound
  if (!has(MANIFEST)) {
    if (has("_work")) {
      refuse(result$name, " is an unfinished result. Run the same command again to finish it.")
    }
    refuse(result$name, " is not a finished result: it has no ", MANIFEST, ". Give the folder that -o named.")
  }
  bytes <- read_bytes(result, MANIFEST)
  manifest <- tryCatch(jsonlite::parse_json(rawToChar(bytes), simplifyVector = TRUE), error = function(error) NULL)
  version <- if (is.list(manifest)) manifest[["format_version"]]
  if (is.numeric(version) && version > FORMAT_VERSION) {
    refuse(result$name, " has format ", version, "; this package reads up to ", FORMAT_VERSION, ". Upgrade cellpost.")
  }
  if (!is.numeric(version) || !is.data.frame(manifest[["parts"]]) || !is.data.frame(manifest[["tables"]])) {
    refuse(result$name, "/", MANIFEST, " is damaged or not cellpost's. Use another folder.")
  }
  manifest
}

read_bytes <- function(result, file) {
  stream <- result$folder$OpenInputFile(file)
  on.exit(stream$close())
  as.raw(stream$Read(stream$GetSize()))
}

# R's Parquet reader skips page checksums, so the whole file is compared with the manifest.
checked_bytes <- function(result, entry) {
  bytes <- read_bytes(result, entry$file)
  if (as.numeric(paste0("0x", digest::digest(bytes, "crc32", serialize = FALSE))) != entry$crc32) {
    damaged(result, entry$file, "its checksum differs from the manifest's")
  }
  bytes
}

damaged <- function(result, file, cause) {
  refuse(result$name, "/", file, " is damaged: ", cause, ". Run the command that made it again, to repair the result.")
}

refuse <- function(...) stop(..., call. = FALSE)
