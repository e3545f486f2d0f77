#include "sbx/sandbox/view_files.hpp"

namespace sbx::sandbox {

task<files::root> files_of_view(const sandbox& box) {
    files::root view = box.root();
    view.kind = files::boundary::view;
    view.view_top = co_await box.keeper().view_root();
    view.hidden = box.keeper().parent().host().hidden;
    view.hidden.emplace_back("/dev");  // Commands may open a few devices there, and nothing else.
    co_return view;
}

}  // namespace sbx::sandbox
