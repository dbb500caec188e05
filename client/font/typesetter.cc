#include "client/font/typesetter.h"

#include <dlfcn.h>
#include <fontconfig/fontconfig.h>
#include <pango/pangofc-fontmap.h>
#include <pango/pangoft2.h>

#include <filesystem>
#include <memory>
#include <mutex>
#include <string>

namespace convlane {
namespace {

// Fontconfig's own default lies in the environment that built it, which other machines lack.
constexpr char kMachineFonts[] = R"(<fontconfig>
  <dir>/usr/share/fonts</dir>
  <dir>/usr/local/share/fonts</dir>
  <dir prefix="xdg">fonts</dir>
  <cachedir prefix="xdg">fontconfig</cachedir>
</fontconfig>)";

using Layout = std::unique_ptr<PangoLayout, decltype(&g_object_unref)>;

const FcChar8* AsFontconfigText(const char* text) { return reinterpret_cast<const FcChar8*>(text); }

// Our own font, and those that `settings` name. Null if ours is missing. It lives for ever.
PangoContext* NewContext(const char* settings) {
  Dl_info module{};
  dladdr(kMachineFonts, &module);
  const auto font = std::filesystem::path(module.dli_fname).replace_filename("DejaVuSans.ttf");
  const std::unique_ptr<FcConfig, decltype(&FcConfigDestroy)> config(FcConfigCreate(),
                                                                     FcConfigDestroy);
  if (!FcConfigAppFontAddFile(config.get(), AsFontconfigText(font.c_str()))) return nullptr;
  FcConfigParseAndLoadFromMemory(config.get(), AsFontconfigText(settings), FcTrue);
  FcConfigBuildFonts(config.get());
  // Otherwise Pango loads the default, and with it every font.
  static const FcBool made_current = FcConfigSetCurrent(config.get());
  if (!made_current) return nullptr;
  PangoFontMap* const fonts = pango_ft2_font_map_new();
  pango_fc_font_map_set_config(PANGO_FC_FONT_MAP(fonts), config.get());
  return pango_font_map_create_context(fonts);
}

Layout LayOut(PangoContext* context, std::string_view text, int size, int most_width) {
  Layout layout(pango_layout_new(context), g_object_unref);
  PangoFontDescription* const font = pango_font_description_from_string("DejaVu Sans");
  pango_font_description_set_absolute_size(font, size * PANGO_SCALE);
  pango_layout_set_font_description(layout.get(), font);
  pango_font_description_free(font);
  pango_layout_set_width(layout.get(), most_width * PANGO_SCALE);
  pango_layout_set_ellipsize(layout.get(), PANGO_ELLIPSIZE_END);
  pango_layout_set_text(layout.get(), std::string(text).c_str(), -1);
  return layout;
}

}  // namespace

bool ConvlaneTypeset(std::string_view text, int size, int most_width, Lettering* result) {
  static std::mutex mutex;  // Pango's contexts are for one thread at a time.
  const std::scoped_lock lock(mutex);
  static PangoContext* const own_font = NewContext("<fontconfig/>");
  if (own_font == nullptr) return false;
  Layout layout = LayOut(own_font, text, size, most_width);
  if (pango_layout_get_unknown_glyphs_count(layout.get()) > 0) {
    // Listing the machine's fonts can take seconds, so it waits for a letter that ours lacks.
    static PangoContext* const all_fonts = NewContext(kMachineFonts);
    if (all_fonts == nullptr) return false;
    layout = LayOut(all_fonts, text, size, most_width);
  }
  PangoRectangle line{};
  pango_layout_get_pixel_extents(layout.get(), nullptr, &line);
  *result = {line.height, line.width, std::vector<uint8_t>(line.height * line.width)};
  FT_Bitmap bitmap{.rows = static_cast<unsigned>(line.height),
                   .width = static_cast<unsigned>(line.width),
                   .pitch = line.width,
                   .buffer = result->cover.data(),
                   .num_grays = 256,
                   .pixel_mode = FT_PIXEL_MODE_GRAY};
  pango_ft2_render_layout(&bitmap, layout.get(), -line.x, -line.y);
  return true;
}

}  // namespace convlane
