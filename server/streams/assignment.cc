// Jonker and Volgenant's shortest augmenting paths. Each row has one more column, of its own and
// with no gain, which stands for none.
#include "server/streams/assignment.h"

#include <cmath>
#include <functional>
#include <queue>
#include <utility>

namespace convlane::streams {
namespace {

struct Column {
  int row = kUnassigned;
  double gain = 0;  // That row's.
  double price = 0;
};

// How one search reached a column.
struct Path {
  double cost = INFINITY;
  int row = kUnassigned;
  double gain = 0;
  bool is_shortest = false;
};

}  // namespace

std::vector<int> Assign(std::span<const std::vector<Offer>> rows, int columns) {
  std::vector<int> column_of(rows.size(), kUnassigned);
  std::vector<Column> all(columns + rows.size());
  std::vector<Path> paths(all.size());
  for (int newcomer = 0; newcomer < std::ssize(rows); ++newcomer) {
    using Entry = std::pair<double, int>;
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> frontier;
    std::vector<int> reached;
    const auto leave = [&](int row, double cost_so_far) {
      const auto reach = [&](const Offer& offer) {
        Path& path = paths[offer.column];
        const double cost = cost_so_far + all[offer.column].price - offer.gain;
        if (path.is_shortest || cost >= path.cost) return;
        path = {cost, row, offer.gain};
        frontier.emplace(cost, offer.column);
        reached.push_back(offer.column);
      };
      for (const Offer& offer : rows[row]) reach(offer);
      reach({columns + row, 0});
    };

    leave(newcomer, 0);
    int free = kUnassigned;
    while (free == kUnassigned) {
      const auto [cost, index] = frontier.top();
      frontier.pop();
      if (std::exchange(paths[index].is_shortest, true)) continue;
      const Column& column = all[index];
      if (column.row == kUnassigned) {
        free = index;
      } else {
        leave(column.row, cost + column.gain - column.price);
      }
    }

    for (int index = free; index != kUnassigned;) {
      const Path& path = paths[index];
      all[index].row = path.row;
      all[index].gain = path.gain;
      index = std::exchange(column_of[path.row], index);
    }
    const double total = paths[free].cost;
    for (const int index : reached) {
      if (paths[index].is_shortest) all[index].price += total - paths[index].cost;
      paths[index] = {};
    }
  }
  for (int& column : column_of) column = column < columns ? column : kUnassigned;
  return column_of;
}

}  // namespace convlane::streams
