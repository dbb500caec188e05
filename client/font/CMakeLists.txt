find_package(Fontconfig REQUIRED)
find_package(Freetype REQUIRED)
find_file(CONVLANE_FONT DejaVuSans.ttf
  PATH_SUFFIXES fonts share/fonts/truetype/dejavu REQUIRED)

# A module, so that the command starts without Pango's libraries. Its font lies beside it.
add_library(convlane_font MODULE typesetter.cc)
target_include_directories(convlane_font PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(convlane_font PRIVATE Fontconfig::Fontconfig Freetype::Freetype ${CMAKE_DL_LIBS})
# pkg-config would ask for the headers of cairo and X11 too.
foreach(header pango/pango.h hb.h glib.h glibconfig.h)
  find_path(folder_of_${header} ${header} REQUIRED
    PATH_SUFFIXES pango-1.0 harfbuzz glib-2.0 ../lib/glib-2.0/include)
  target_include_directories(convlane_font SYSTEM PRIVATE ${folder_of_${header}})
endforeach()
foreach(name pangoft2-1.0 pango-1.0 gobject-2.0)
  find_library(library_${name} ${name} REQUIRED)
  target_link_libraries(convlane_font PRIVATE ${library_${name}})
endforeach()
configure_file(${CONVLANE_FONT} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/DejaVuSans.ttf COPYONLY)

install(TARGETS convlane_font DESTINATION lib COMPONENT programs)
install(FILES ${CONVLANE_FONT} DESTINATION lib COMPONENT programs)
