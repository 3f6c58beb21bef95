/* Builds trees of objects that nothing frees. The runtime gives each class a typed descriptor. */
#include <gc.h>
#include <objc/Object.h>
#include <objc/runtime.h>
#include <stdio.h>

@interface Tree : Object {
    Tree *left, *right;
    long depth;
}
+ (Tree *)ofDepth:(long)depth;
- (long)weight;
@end

@implementation Tree
+ (Tree *)ofDepth:(long)levels {
    if (levels == 0) return nil;
    Tree *tree = class_createInstance(self, 0);
    tree->depth = levels;
    tree->left = [self ofDepth:levels - 1];
    tree->right = [self ofDepth:levels - 1];
    return tree;
}

- (long)weight {
    return depth + [left weight] + [right weight];
}
@end

int main(void) {
    GC_INIT();
    Tree *kept = [Tree ofDepth:19];
    long total = 0;
    for (int round = 0; round < 400; round++) total += [[Tree ofDepth:13 + round % 4] weight];
    printf("%ld %ld\n", total, [kept weight]);
}
