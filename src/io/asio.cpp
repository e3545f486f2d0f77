// Asio's own implementation, compiled once instead of in every file.
#include <boost/asio/impl/src.hpp>
