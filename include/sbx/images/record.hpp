#pragma once

#include "sbx/images/image.hpp"

// An image as the store keeps it.
namespace sbx::images {

std::string to_record(const image& one);

// Its layers are new objects. Throws if it is damaged.
image from_record(std::string_view record);

}  // namespace sbx::images
