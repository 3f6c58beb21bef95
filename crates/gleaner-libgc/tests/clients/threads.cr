# Fibers on several threads make weak references and finalizable objects. What they keep must stay, and
# most of the rest must go.
require "weak_ref"

class Item
  class_getter finalized = Pointer(Atomic(Int32)).malloc(1)
  getter numbers : Array(Int32)

  def initialize(@first : Int32)
    @numbers = Array.new(8, first)
  end

  def intact? : Bool
    numbers == Array.new(8, @first)
  end

  def finalize
    Atomic::Ops.atomicrmw(:add, Item.finalized.as(Int32*), 1, :sequentially_consistent, false) if numbers.size == 8
  end
end

Item.finalized
results = Channel({Array(Item), Array(WeakRef(Item))}).new
8.times do
  spawn do
    kept, weak = [] of Item, [] of WeakRef(Item)
    10_000.times do |i|
      item = Item.new(i)
      weak << WeakRef.new(item)
      kept << item if i % 100 == 0
      Fiber.yield if i % 50 == 0
      GC.collect if i % 5000 == 0
    end
    results.send({kept, weak})
  end
end

all = Array.new(8) { results.receive }
3.times { GC.collect }
puts "kept #{all.sum { |kept, weak| kept.each_with_index.count { |item, i| item.intact? && weak[100 * i].value.same?(item) } }}"
puts "dropped ##{all.sum { |_, weak| weak.count(&.value) } < 8000 ? 't' : 'f'}"
puts "finalized ##{Item.finalized.value.get > 70_000 ? 't' : 'f'}"
