# find_package(fastnmt) gives fastnmt::fastnmt, for fastnmt.h.
# With `COMPONENTS text` it also gives fastnmt::text, for fastnmt.hpp, which needs SentencePiece.
include("${CMAKE_CURRENT_LIST_DIR}/fastnmt-targets.cmake")

if("text" IN_LIST fastnmt_FIND_COMPONENTS)
  find_path(SENTENCEPIECE_INCLUDE_DIR sentencepiece_processor.h)
  find_library(SENTENCEPIECE_LIBRARY sentencepiece)
  if(SENTENCEPIECE_INCLUDE_DIR AND SENTENCEPIECE_LIBRARY)
    set(fastnmt_text_FOUND TRUE)
  endif()
  if(fastnmt_text_FOUND AND NOT TARGET fastnmt::text)
    add_library(fastnmt::text INTERFACE IMPORTED)
    target_include_directories(fastnmt::text INTERFACE "${SENTENCEPIECE_INCLUDE_DIR}")
    target_link_libraries(fastnmt::text INTERFACE fastnmt::fastnmt "${SENTENCEPIECE_LIBRARY}")
    target_compile_features(fastnmt::text INTERFACE cxx_std_17)
  endif()
endif()

foreach(component IN LISTS fastnmt_FIND_COMPONENTS)
  if(fastnmt_FIND_REQUIRED_${component} AND NOT fastnmt_${component}_FOUND)
    set(fastnmt_FOUND FALSE)
    set(fastnmt_NOT_FOUND_MESSAGE
        "The only component is `text`, and it needs SentencePiece (libsentencepiece-dev).")
  endif()
endforeach()
