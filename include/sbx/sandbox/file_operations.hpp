#pragma once

#include "sbx/files/listing.hpp"
#include "sbx/files/operations.hpp"
#include "sbx/files/removal.hpp"
#include "sbx/files/upload.hpp"
#include "sbx/io/byte_source.hpp"
#include "sbx/sandbox/paging.hpp"
#include "sbx/sandbox/sandbox.hpp"

// What every protocol does with a sandbox's files.
namespace sbx::sandbox {

task<sys::file_status> stat_file(sandbox& box, const files::path& where);
task<> make_directory(sandbox& box, const files::path& where);
task<> remove_file(sandbox& box, const files::path& where, files::removal::depth how_far);
task<> move_file(sandbox& box, const files::path& from, const files::path& to);

// Returns the body's size.
task<std::uint64_t> write_file(sandbox& box, const files::path& where, files::write_options options,
                               io::byte_source& body);

// `visit` runs on a worker. Returns the next page's cursor, if there is more.
task<std::optional<std::string>> list_files(sandbox& box, const files::path& where, files::reach how_far,
                                            page_request page, files::entry_visitor visit);

enum class compression : std::uint8_t { none, gzip };

// Returns the end of the archive, which `send` has not been given. A short one is all there.
task<std::string> pack_archive(sandbox& box, const files::path& where, compression method,
                               std::function<task<>(std::string_view)> send);

// gzip, zstd and xz are also known by their first bytes. Returns the body's size.
task<std::uint64_t> unpack_archive(sandbox& box, const files::path& where, compression method,
                                   io::byte_source& body);

}  // namespace sbx::sandbox
