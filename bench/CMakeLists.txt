# The benchmark's load generator. It shares no code with the server, so that no fault is common to both.
add_executable(sbx_load
  load/answer_reader.cpp
  load/bare_server.cpp
  load/drive.cpp
  load/floors.cpp
  load/main.cpp
  load/system.cpp)
target_compile_features(sbx_load PRIVATE cxx_std_23)
# Built for speed whatever the preset: its own cost is part of every figure.
target_compile_options(sbx_load PRIVATE -O2)
